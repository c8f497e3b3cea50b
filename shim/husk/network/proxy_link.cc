#include "shim/husk/network/proxy_link.h"

#include <unistd.h>

#include "lib/base/frame.h"
#include "lib/base/log.h"
#include "lib/base/process.h"
#include "lib/base/socket.h"
#include "shim/husk/network/netfilter.h"

namespace ramet::husk {
namespace {

constexpr std::chrono::seconds kProxyTimeout{60};
constexpr size_t kMaxProxyReplyBytes = 16 << 20;

// On any free port, since the last husk's proxy may still have its own.
Result<Fd> Bind(int type, uint16_t& port) {
  Fd fd = TRY(Own(socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket"));
  sockaddr_in address = SocketAddress(INADDR_ANY, 0);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (bind(fd.get(), generic, size) < 0 || getsockname(fd.get(), generic, &size) < 0) {
    return Errno("bind a socket for guests");
  }
  port = ntohs(address.sin_port);
  return fd;
}

}  // namespace

StartProxy ProxyProgram(const std::vector<std::string>& argv) {
  return [argv](const std::array<int, 4>& fds) -> Result<std::shared_ptr<void>> {
    static_assert(proxy::CONTROL == 3 && proxy::DNS == 4 && proxy::LISTENER == 5 &&
                  proxy::PACKET_LOG == 6);
    const auto process = std::make_shared<Process>(TRY(Process::Spawn(
        {.argv = argv,
         .fds = {-1, STDOUT_FILENO, STDERR_FILENO, fds[0], fds[1], fds[2], fds[3]}})));
    return std::shared_ptr<void>(nullptr, [process](void*) {
      process->Kill();
      (void)process->Wait(After(kProxyTimeout));
    });
  };
}

Result<std::unique_ptr<ProxyLink>> ProxyLink::Create(StartProxy start) {
  std::unique_ptr<ProxyLink> link(new ProxyLink(std::move(start)));
  link->dns_ = TRY(Bind(SOCK_DGRAM, link->ports_.dns));
  SetOption(link->dns_, SOL_SOCKET, SO_RCVBUFFORCE, 4 << 20);
  link->listener_ = TRY(Bind(SOCK_STREAM, link->ports_.proxy));
  if (listen(link->listener_.get(), SOMAXCONN) < 0) return Errno("listen for guests");
  // No other proxy has that number.
  link->ports_.log_group = link->ports_.dns;
  link->packet_log_ = TRY(OpenPacketLog(link->ports_.log_group));
  return link;
}

ProxyLink::~ProxyLink() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  shutdown(control_.get(), SHUT_RDWR);
}

Result<> ProxyLink::Start() {
  const std::scoped_lock lock(mutex_);
  TRY(Launch());
  supervisor_ = Thread(std::bind_front(&ProxyLink::Supervise, this));
  return {};
}

Result<> ProxyLink::Launch() {
  control_ = Fd();
  process_.reset();
  {
    auto [near, far] = TRY(SocketPair(SOCK_STREAM));
    process_ = TRY(start_({far.get(), dns_.get(), listener_.get(), packet_log_.get()}));
    control_ = std::move(near);
  }
  for (size_t left = told_.size(); auto [address, request] : told_) {
    // It takes connections from its first reply on.
    request.set_wants_reply(--left == 0);
    TRY(Deliver(request).In("the proxy did not start; its reason is in the husk's log"));
  }
  return {};
}

void ProxyLink::Supervise(const std::stop_token& stop) {
  for (Result<> running;; Sleep(std::chrono::seconds(1), stop)) {
    // Only this thread changes the descriptor.
    if (running) (void)Poll(control_.get(), POLLRDHUP, kNoDeadline);
    const std::scoped_lock lock(mutex_);
    if (stopping_) return;
    running = Launch();
    LogWarning("the proxy had ended; ", running ? "another runs" : running.error().message);
  }
}

Result<proxy::Reply> ProxyLink::Deliver(const proxy::Request& request) const {
  if (!control_) return Fail("it isn't running");
  const Deadline deadline = After(kProxyTimeout);
  TRY(SendFrame(control_.get(), request.SerializeAsString(), deadline));
  if (!request.wants_reply()) return proxy::Reply();
  return ReceiveMessage<proxy::Reply>(control_.get(), kMaxProxyReplyBytes, deadline);
}

proxy::Reply ProxyLink::Send(const proxy::Request& request) {
  const std::scoped_lock lock(mutex_);
  if (request.has_plan() || request.has_guest()) told_[request.address()] = request;
  if (request.forget()) told_.erase(request.address());
  Result<proxy::Reply> reply = Deliver(request);
  if (reply) return *std::move(reply);
  shutdown(control_.get(), SHUT_RDWR);
  return {};
}

}  // namespace ramet::husk
