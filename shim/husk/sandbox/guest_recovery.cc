// Carrying on with a guest that an earlier husk left, wherever that was killed.
//
// The newest state wins: a VMM that the journal names and that still lives, or else the record on
// disk, or else the draft of that record if the journal shows that nothing has run since.

#include "lib/base/log.h"
#include "shim/husk/base/failure.h"
#include "shim/husk/sandbox/guest.h"
#include "shim/husk/sandbox/handshake.h"

namespace ramet::husk {
namespace {

// A VMM that has been told to stop first finishes the layers that other VMs wait for.
constexpr auto kStopTimeout = std::chrono::minutes(10);

}  // namespace

std::string LiveVmmOf(const VmRecord& record) {
  if (record.has_resuming()) return record.resuming().vmm();
  return record.vm().state() == Vm::RUNNING ? record.vmm() : "";
}

void Guest::Adopt(const std::optional<VmRecord>& saved) {
  const VmRecord left = record();
  // The reason is one that passes, so the operator starts it again.
  Result<std::unique_ptr<MicroVm>> adopted =
      Because(Failure::INTERNAL, "its node's husk restarted as it started");
  if (const std::string vmm = LiveVmmOf(left); !vmm.empty()) {
    const uint32_t slot =
        left.has_resuming() ? left.resuming().network_slot() : left.network_slot();
    adopted = deps_.host.hypervisor.Adopt(vmm, slot, NetworkConfig());
  }
  if (!adopted) {
    if (!left.disks_of().empty()) disks_ = deps_.host.hypervisor.AdoptDisks(left.disks_of());
    return AdoptSavedState(saved, adopted.error());
  }

  const std::shared_ptr<MicroVm> micro_vm = *std::move(adopted);
  const Capacity::Reservation reservation = deps_.capacity.Grant(deps_.capacity.ShareOf(
      left.vm().has_growing_to() ? left.vm().growing_to() : left.vm().shape()));
  Update([&](Vm&) {
    ReopenPorts();
    if (left.has_resuming()) return;
    vm_ = micro_vm;
    reservation_ = reservation;
  });
  if (!left.has_manifest()) {
    deps_.store.RemoveVmState(left.vm().ref());
    return MonitorInBackground(WatchAgent(*micro_vm));
  }
  // Taken here, so that no call gets in first.
  Detach([self = shared_from_this(), alone = std::unique_lock(changing_), left, micro_vm,
          reservation] {
    left.has_resuming() ? self->FinishResumption(micro_vm, reservation)
                        : self->SettleSuspension(*micro_vm);
  });
}

void Guest::AdoptSavedState(std::optional<VmRecord> saved, const Error& otherwise) {
  const VmRecord left = record();
  const Ref& ref = left.vm().ref();
  if (!saved && left.has_manifest() && !left.has_resuming()) {
    (void)deps_.store.Commit(ref);
    if (const Result<SavedRecord> draft = deps_.store.Read(ref)) saved = draft->vm();
  }
  if (saved) {
    return Update([&](Vm&) {
      record_ = *saved;
      ReopenPorts();
    });
  }
  left.vm().state() == Vm::ENDED ? Update([](Vm&) {}) : MarkEnded(otherwise);
  deps_.store.RemoveVmState(ref);
}

// The agent takes the thaw a second time, so it doesn't matter whether the first was sent.
void Guest::FinishResumption(const std::shared_ptr<MicroVm>& micro_vm,
                             const Capacity::Reservation& reservation) {
  const VmRecord asleep = record();
  const VmRecord::Resuming& resuming = asleep.resuming();
  const auto start = [&](Guest& successor) -> Result<AgentWatch> {
    TRY(successor.AttachVm(micro_vm));
    TRY(deps_.store.Retract(asleep.vm().ref()));
    Startup startup;
    startup.restored.agent = TRY(micro_vm->OpenAgentChannel());
    startup.restored.at_unix_ns = resuming.restored_at_unix_ns();
    if (const Result<> sent = successor.SendThaw(startup, resuming.signal()); !sent) {
      return successor.AssumeThawed(startup, sent.error());
    }
    auto watch =
        successor.AwaitRunning(startup, PreservingSetup(resuming.signal()), After(kThawPatience));
    if (watch) return watch;
    return successor.AssumeThawed(startup, watch.error());
  };
  (void)EndResumption(Replace(asleep, reservation, start));
}

// A VMM takes requests in order. So if its guest answers this one, it was never told to stop.
void Guest::SettleSuspension(MicroVm& micro_vm) {
  const Result<MicroVm::AwaitExit> await_exit = micro_vm.WatchExit();
  const Deadline deadline = After(kStopTimeout);
  if (!AskIdleness(micro_vm, deadline) && await_exit && (*await_exit)(deadline)) {
    Update([&](Vm&) {
      vm_.reset();
      reservation_.reset();
    });
    return AdoptSavedState(std::nullopt, Because(Failure::GUEST_EXITED, micro_vm.ExitReason()));
  }
  Update([&](Vm&) { record_.clear_manifest(); });
  deps_.store.RemoveVmState(record().vm().ref());
  MonitorInBackground(WatchAgent(micro_vm));
}

}  // namespace ramet::husk
