#include "shim/vmm/server.h"

#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <array>
#include <future>
#include <list>

#include "lib/base/frame.h"

namespace ramet::vmm {
namespace {

constexpr size_t kMaxRequestBytes = size_t{256} << 20;
constexpr auto kTransferTimeout = std::chrono::seconds(30);

// One connection from the husk.
struct Call {
  Fd socket;
  std::vector<Fd> fds;
  Request request;
  Reply reply;

  void Answer(const Result<>& result, std::span<const int> reply_fds = {}) {
    if (!result) {
      reply.clear_captured();
      reply.set_error(Printable(result.error().message));
      if (result.error().code == kLayerLost) reply.set_code(Reply::LAYER_LOST);
      if (reply.code() == Reply::OK) reply.set_code(Reply::FAILED);
    }
    (void)SendFrame(socket.get(), reply.SerializeAsString(), After(kTransferTimeout), reply_fds);
  }
};

class Server {
 public:
  explicit Server(Machine& machine) : machine_(machine) {}
  ~Server() {
    eventfd_write(machine_.halted_fd(), 1);
    slow_calls_.clear();
    machine_.Stop();
  }

  // False if it was the request to stop.
  bool Accept(const Fd& listener) {
    Call call{.socket = Fd(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC))};
    Result<Request> request = ReceiveMessage<Request>(call.socket.get(), kMaxRequestBytes,
                                                      After(kTransferTimeout), &call.fds);
    if (!request) return true;
    call.request = *std::move(request);
    if (call.request.has_stop()) return false;

    if (call.request.has_share_escrow()) {
      call.Answer({}, std::array{machine_.escrow_box().get()});
    } else if (running_ && (call.request.has_capture() || call.request.has_inspect() ||
                            call.request.has_grow())) {
      // They wait for the guest or for each other, or walk its memory, and the devices must go on
      // meanwhile.
      slow_calls_.remove_if([](const std::future<void>& done) {
        return done.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
      });
      slow_calls_.push_back(
          std::async(std::launch::async, &Server::AnswerSlow, this, std::move(call)));
    } else {
      call.Answer(Handle(call));
    }
    return true;
  }

 private:
  Result<> Handle(Call& call) {
    const Request& request = call.request;
    if (request.has_regulate()) {
      call.reply.set_stall(machine_.regulator().stall());
      return machine_.regulator().Configure(request.regulate(), call.fds);
    }
    if (request.has_boot()) {
      TRY(machine_.Boot(request.boot(), call.fds));
    } else if (request.has_restore()) {
      call.reply.set_at_unix_ns(TRY(machine_.Restore(request.restore(), call.fds)));
    } else if (!running_) {
      return Fail("the VMM has no guest");
    } else if (request.has_connect()) {
      machine_.board()->ConnectToAgent(TRY(store::TakeFd(call.fds, request.connect().socket_fd())));
      return {};
    } else {
      return Fail("this VMM is too old for the request");
    }
    running_ = true;
    prctl(PR_SET_NAME, "ramet-vmm");
    return {};
  }

  void AnswerSlow(Call call) {
    if (call.request.has_inspect()) {
      const Result<Usage> usage = machine_.Inspect();
      if (usage) *call.reply.mutable_usage() = *usage;
      return call.Answer(usage ? Result<>() : usage.error());
    }
    const std::scoped_lock lock(one_capture_);
    if (call.request.has_grow()) return call.Answer(machine_.Grow(call.request.grow()));
    store::LayerWriter layers(*call.reply.mutable_captured()->mutable_snapshot());
    bool answered = false;
    const auto hold = [&] {
      call.Answer({}, layers.fds());
      answered = true;
      std::array<pollfd, 2> fds = {{{machine_.halted_fd(), POLLIN, 0}, {call.socket.get(), 0, 0}}};
      (void)Poll(fds, kNoDeadline);
      return fds[0].revents == 0;
    };
    const Result<> result =
        machine_.Capture(call.request.capture(), call.fds, call.reply, layers, hold);
    if (!answered) call.Answer(result, layers.fds());
  }

  Machine& machine_;
  bool running_ = false;
  std::mutex one_capture_;
  std::list<std::future<void>> slow_calls_;
};

}  // namespace

Result<> Serve(const Fd& listener, Machine& machine) {
  Server server(machine);
  std::array<pollfd, 2> fds = {{{listener.get(), POLLIN, 0}, {machine.halted_fd(), POLLIN, 0}}};
  for (Board* board = nullptr;;) {
    if (board == nullptr && (board = machine.board()) != nullptr) {
      for (const pollfd& each : fds) TRY(board->YieldTo(each.fd));
    }
    if (board != nullptr) board->ServeHost();
    TRY(Poll(fds, kNoDeadline));
    if (fds[0].revents != 0 && !server.Accept(listener)) return {};
    if (fds[1].revents != 0) return {};
  }
}

}  // namespace ramet::vmm
