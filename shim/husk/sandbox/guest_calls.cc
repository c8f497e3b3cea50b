// Users' ways into a guest: calls to its agent, and its console.

#include <shared_mutex>

#include "shim/husk/sandbox/guest.h"

namespace ramet::husk {
namespace {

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

}  // namespace ramet::husk
