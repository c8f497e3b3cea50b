#include "operator/gateway/server.h"

#include <httplib.h>

#include <future>
#include <thread>

#include "lib/base/host_port.h"
#include "lib/base/log.h"
#include "operator/gateway/connections.h"
#include "operator/gateway/wire.h"

namespace ramet::op {
namespace {

using namespace std::chrono_literals;

constexpr size_t kSpareConnections = 512;
// For one namespace's requests, as text and parsed.
constexpr size_t kMaxHeldBytes = size_t{256} << 20;
constexpr size_t kMaxHeaderBytes = size_t{64} << 10;
constexpr size_t kMaxBodyBytes = size_t{8} << 20;
constexpr auto kReadTimeout = 30s;
constexpr auto kLongestPause = 24h;
// How long a client can leave output unread, as a pager does.
constexpr auto kWriteTimeout = 1h;
// Longer than the API server's proxy keeps an idle connection, so that it never sends on one that
// is being closed.
constexpr auto kIdleTimeout = 120s;

thread_local ClientConnection* current = nullptr;

std::string PeerAddress(int socket) {
  sockaddr_storage peer{};
  socklen_t size = sizeof peer;
  std::array<char, NI_MAXHOST> host{};
  auto* generic = reinterpret_cast<sockaddr*>(&peer);
  if (getpeername(socket, generic, &size) == 0) {
    getnameinfo(generic, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  }
  // As a socket of both families gives an IPv4 address.
  constexpr std::string_view kMapped = "::ffff:";
  return host.data() + (std::string_view(host.data()).starts_with(kMapped) ? kMapped.size() : 0);
}

class Socket final : public httplib::Stream, public ClientConnection {
 public:
  Socket(Connections::Entry& entry, FairShare& memory, ssl_ctx_st* tls)
      : entry_(entry), memory_(memory), wire_(fd_, tls) {}

  bool AwaitRequest() {
    entry_.Release();
    headers_.clear();
    allowance_ = kMaxBodyBytes;
    read_timeout_ = kReadTimeout;
    return !hijacked_ && (is_readable() || wire_.AwaitInput(After(kIdleTimeout)));
  }

  bool Claim(const std::string& ns) override { return entry_.Claim(ns); }
  std::shared_ptr<void> Hold(size_t bytes) override { return memory_.TryTake(entry_.ns(), bytes); }
  void AllowAnyBody() override { allowance_ = SIZE_MAX; }
  void AllowPauses() override { read_timeout_ = kLongestPause; }
  std::string Hijack() override {
    hijacked_ = true;
    return headers_;
  }
  std::string_view Read(size_t most) override { return Take(most, kNoDeadline); }
  bool Write(std::string_view bytes) override { return wire_.Send(bytes, kWriteTimeout); }
  void Shutdown(int how) override { wire_.Shutdown(how); }
  bool IsSecure() const override { return wire_.is_secure(); }

  bool is_readable() const override { return !unread_.empty(); }
  bool wait_readable() const override {
    return is_readable() || wire_.AwaitInput(After(read_timeout_));
  }
  bool wait_writable() const override {
    return static_cast<bool>(Poll(fd_, POLLOUT, After(kWriteTimeout)));
  }
  bool is_peer_alive() const override { return !Poll(fd_, POLLRDHUP, Clock::now()); }

  ssize_t read(char* to, size_t size) override {
    const bool in_headers = !headers_.ends_with("\r\n\r\n");
    if (hijacked_ || allowance_ == 0 || (in_headers && headers_.size() >= kMaxHeaderBytes))
      return -1;
    const std::string_view bytes = Take(std::min(size, allowance_), After(read_timeout_));
    // httplib would take a plain end for that of a body, and so part of a file for all of it.
    if (bytes.empty()) return -1;
    allowance_ -= bytes.size();
    if (in_headers) headers_ += bytes;
    return static_cast<ssize_t>(bytes.copy(to, size));
  }
  ssize_t write(const char* from, size_t size) override {
    return !hijacked_ && Write({from, size}) ? static_cast<ssize_t>(size) : -1;
  }

  void get_remote_ip_and_port(std::string& ip, int& /*port*/) const override {
    ip = entry_.address();
  }
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  socket_t socket() const override { return fd_; }
  time_t duration() const override { return 0; }

 private:
  std::string_view Take(size_t most, Deadline deadline) {
    if (unread_.empty()) {
      buffer_.resize(std::clamp<size_t>(most, 4096, size_t{64} << 10));
      unread_ = {buffer_.data(), wire_.Receive(buffer_, deadline)};
    }
    const std::string_view bytes = unread_.substr(0, most);
    unread_.remove_prefix(bytes.size());
    return bytes;
  }

  Connections::Entry& entry_;
  FairShare& memory_;
  const int fd_ = entry_.socket();
  Wire wire_;
  std::string buffer_;
  std::string_view unread_;
  std::string headers_;
  size_t allowance_ = 0;
  Clock::duration read_timeout_ = kReadTimeout;
  bool hijacked_ = false;
};

// httplib takes "identity" for an unknown compression. And after a POST or DELETE that has no body,
// it would drain the next request as one.
void Normalize(httplib::Request& request) {
  if (request.get_header_value("Content-Encoding") == "identity") {
    request.headers.erase("Content-Encoding");
  }
  if (!request.has_header("Content-Length") && !request.has_header("Transfer-Encoding")) {
    request.set_header("Content-Length", "0");
  }
}

// What all listeners share. It lasts as long as the process, as the connections' threads may.
struct Load {
  static Load& Get() {
    static Load& load = *new Load;
    return load;
  }

  Connections connections{kMaxRequests, kSpareConnections};
  FairShare memory{kMaxHeldBytes};
  std::atomic<int> requests = 0;
  std::atomic<bool> draining = false;
};

// A stream holds its thread for as long as its command runs, so no connection may queue for one,
// as it can in httplib's pool.
class Server final : public httplib::Server {
 public:
  // It speaks TLS unless `certificate` is null.
  explicit Server(std::unique_ptr<ServerCertificate> certificate)
      : certificate_(std::move(certificate)) {}

 private:
  // On the thread that accepts.
  bool process_and_close_socket(socket_t fd) override {
    if (auto entry = load_.connections.Admit(Fd(fd), PeerAddress(fd))) {
      std::thread([this, entry = std::move(entry)] { Converse(*entry); }).detach();
    }
    return true;
  }

  void Converse(Connections::Entry& entry) {
    // A stream can be silent for days, so only the kernel can tell that its client has gone.
    httplib::set_socket_opt(entry.socket(), SOL_SOCKET, SO_KEEPALIVE, 1);
    httplib::set_socket_opt(entry.socket(), IPPROTO_TCP, TCP_KEEPIDLE, 60);
    // Listen has had a context, so there always is one.
    const auto tls = certificate_ ? *certificate_->Context() : nullptr;
    Socket socket(entry, load_.memory, tls.get());
    current = &socket;
    for (bool goes_on = true; goes_on && socket.AwaitRequest();) {
      ++load_.requests;
      bool closed = false;
      const bool last = load_.draining;
      goes_on = process_request(socket, entry.address(), 0, "", 0, last, closed, Normalize) &&
                !closed && !last;
      --load_.requests;
    }
    current = nullptr;
  }

  const std::unique_ptr<ServerCertificate> certificate_;
  Load& load_ = Load::Get();
};

class NoQueue final : public httplib::TaskQueue {
 public:
  bool enqueue(std::function<void()> admit) override {
    admit();
    return true;
  }
  void shutdown() override {}
};

Result<> Bind(httplib::Server& server, const HostPort& address) {
  // As in Go, no host means all addresses of both families, or of IPv4 on a kernel with no other.
  const bool has_ipv6 = Fd(socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0)).get() >= 0;
  const char* anywhere = has_ipv6 ? "::" : "0.0.0.0";
  if (server.bind_to_port(address.host.empty() ? anywhere : address.host, address.port)) return {};
  return Errno("listen on ", address.Format());
}

Result<Server*> Listen(const Listener& listener) {
  const HostPort address = TRY(HostPort::Parse(listener.address).In("the gateway's address"));
  std::unique_ptr<ServerCertificate> certificate;
  if (!listener.tls_directory.empty()) {
    certificate = std::make_unique<ServerCertificate>(listener.tls_directory);
    TRY(certificate->Context());
  }
  Server& server = *new Server(std::move(certificate));
  server.new_task_queue = [] { return new NoQueue; };
  // httplib's default, SO_REUSEPORT, would let a second operator share the port unnoticed.
  server.set_socket_options(
      [](int socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
  server.set_payload_max_length(SIZE_MAX);
  // It only tells clients these.
  server.set_keep_alive_timeout(kIdleTimeout.count());
  server.set_keep_alive_max_count(INT32_MAX);
  TRY(Bind(server, address));
  LogInfo(Cat("the gateway listens on ", listener.address));
  return &server;
}

}  // namespace

ClientConnection& ClientConnection::Current() { return *current; }

Error ServeHttp(const std::vector<Listener>& listeners,
                const std::function<void(httplib::Server&)>& add_routes) {
  std::vector<Server*> servers;
  servers.reserve(listeners.size());
  for (const Listener& listener : listeners) servers.push_back(TRY(Listen(listener)));
  const auto failure = std::make_shared<std::promise<Error>>();
  for (Server* server : servers) {
    add_routes(*server);
    std::thread([server, failure] {
      server->listen_after_bind();
      static std::once_flag once;
      std::call_once(once, [&] { failure->set_value(Errno("accept connections")); });
    }).detach();
  }
  return failure->get_future().get();
}

void DrainHttp() {
  // Kubernetes takes a pod out of its Service at the same time as it signals it.
  constexpr auto kEndpointsSpread = 5s;
  Load& load = Load::Get();
  load.draining = true;
  Sleep(kEndpointsSpread);
  while (load.requests > 0) Sleep(100ms);
}

}  // namespace ramet::op
