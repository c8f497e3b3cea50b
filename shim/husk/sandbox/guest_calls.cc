// Users' ways into a guest: calls to its agent, its console, and the node's ports that lead to its
// own. The ports stay open through suspensions and rollbacks.

#include <shared_mutex>

#include "lib/base/retry.h"
#include "shim/husk/sandbox/guest.h"

namespace ramet::husk {
namespace {

constexpr auto kWakeTimeout = std::chrono::minutes(5);
constexpr Backoff kWakeCheck{std::chrono::milliseconds(100)};
// Both leave some of the VMM's 1,024 connections for forks and for the husk. Streams have the lower
// limit, which leaves room for the calls that end them.
constexpr int kMaxStreams = 512;
constexpr int kMaxCalls = 768;

}  // namespace

Result<std::shared_ptr<void>> Guest::AdmitCall(const agent::Request& request) {
  const int limit =
      request.has_start() || request.has_attach() || request.has_logs() || request.has_errand()
          ? kMaxStreams
          : kMaxCalls;
  const std::scoped_lock lock(mutex_);
  if (open_calls_ >= limit) return Fail("the sandbox is at its limit of ", limit, " open calls");
  ++open_calls_;
  return std::shared_ptr<void>(this, [self = shared_from_this()](void*) {
    const std::scoped_lock ending(self->mutex_);
    --self->open_calls_;
  });
}

Result<Fd> Guest::ConnectToAgent(const ResumeRequest* wake) {
  for (;;) {
    std::shared_lock steady(changing_);
    TRY(CheckFence());
    std::unique_lock lock(mutex_);
    last_call_ = Clock::now();
    const bool asleep = record_.vm().state() == Vm::SUSPENDED && wake != nullptr;
    lock.unlock();
    if (!asleep) return TRY(RunningVm())->OpenAgentSocket();
    steady.unlock();
    TRY(Resume(*std::exchange(wake, nullptr), /*for_call=*/true));
  }
}

Result<std::pair<Fd, Fd>> Guest::OpenConsole() const {
  const std::shared_ptr<MicroVm> micro_vm = TRY(RunningVm());
  Fd log = TRY(micro_vm->OpenConsoleLog());
  return std::pair(std::move(log), TRY(micro_vm->OpenPidFd()));
}

Result<> Guest::SetPorts(const SetPortsRequest& request) {
  const std::shared_lock steady(changing_);
  const std::scoped_lock lock(mutex_);
  const Vm::State state = record_.vm().state();
  if (deleted_ || state == Vm::ENDED) return {};
  PortForwarder::Ports ports;
  for (const uint32_t port : request.ports()) ports[port] = 0;
  TRY(ForwardPorts(ports));
  Publish();
  return state == Vm::SUSPENDED ? RewriteSavedRecord() : Result<>();
}

Result<> Guest::ForwardPorts(const PortForwarder::Ports& ports) {
  const auto dial = [weak = weak_from_this()](uint16_t port) -> Result<PortForwarder::Connection> {
    const std::shared_ptr<Guest> self = weak.lock();
    return self ? self->Dial(port) : Fail("it was deleted");
  };
  record_.mutable_vm()->clear_ports();
  const std::unique_ptr<PortForwarder> previous = std::move(forwarder_);
  if (ports.empty()) return {};
  forwarder_ = TRY(PortForwarder::Open(ports, dial, previous.get()));
  for (const auto& [guest, node] : forwarder_->ports()) {
    Vm::Port& port = *record_.mutable_vm()->add_ports();
    port.set_guest(guest);
    port.set_node(node);
  }
  return {};
}

Result<PortForwarder::Connection> Guest::Dial(uint16_t port) {
  // Only the operator has the keys that a suspended guest may need, so it is asked to wake this
  // one.
  RetryUntil(After(kWakeTimeout), kWakeCheck, [&] {
    const std::shared_lock steady(changing_);
    const std::scoped_lock lock(mutex_);
    last_call_ = Clock::now();
    Vm& vm = *record_.mutable_vm();
    if (deleted_ || vm.state() != Vm::SUSPENDED || !vm.suspended_for_idleness()) return true;
    if (vm.wanted()) return false;
    vm.set_wanted(true);
    Publish();
    return false;
  });
  TRY(CheckFence());
  const std::shared_ptr<MicroVm> micro_vm = TRY(RunningVm());
  Fd socket = TRY(micro_vm->network().Connect(port));
  Fd gone = TRY(micro_vm->OpenPidFd());
  return PortForwarder::Connection{std::move(socket), std::move(gone)};
}

}  // namespace ramet::husk
