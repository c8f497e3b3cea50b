// Suspending a guest, and replacing its VM by one from its saved state or from a Branch.
//
// A saved state must never be lost, and never run twice, wherever the husk is killed. So it has a
// record on disk only while no later state exists: from after its VMM has ended until before its
// workload may run again. The journal covers the moments on either side:
//
//   Suspend: save the blobs and a draft record; journal `manifest`; stop the VMM; commit the draft.
//   Resume:  restore a VMM; journal `resuming`; make the record a draft; thaw; remove the blobs.
//
// guest_recovery.cc carries on from any point in either.

#include "lib/base/log.h"
#include "lib/control/shape.h"
#include "shim/husk/base/failure.h"
#include "shim/husk/sandbox/bundle.h"
#include "shim/husk/sandbox/guest.h"
#include "shim/husk/sandbox/handshake.h"

namespace ramet::husk {
namespace {

constexpr auto kAnswerTimeout = std::chrono::seconds(10);

SavedRecord ToSavedRecord(const VmRecord& record) {
  SavedRecord saved;
  *saved.mutable_vm() = record;
  return saved;
}

void MarkDeparting(VmRecord& record) {
  record.mutable_vm()->set_departing(true);
  *record.mutable_vm()->mutable_manifest() = record.manifest();
}

Result<> CheckFits(const Shape& branch, const Shape& own) {
  const auto bytes = [](const Shape::Volume& volume) { return volume.SerializeAsString(); };
  if (!IsLarger(branch, own) &&
      std::ranges::equal(branch.volumes(), own.volumes(), {}, bytes, bytes))
    return {};
  return Because(Failure::SNAPSHOT_INCOMPATIBLE,
                 "the Branch has more resources than this sandbox, or other volumes; start a new "
                 "Sandbox from it instead");
}

}  // namespace

Result<bool> Guest::IsIdle(const MicroVm& micro_vm, uint64_t timeout_ms) {
  uint64_t idle_ms = TRY(AskIdleness(micro_vm, After(kAnswerTimeout)));
  Update([&](Vm& vm) {
    idle_ms = std::min(idle_ms, MicrosSince(last_call_) / 1000);
    vm.set_idle_ms(idle_ms);
  });
  return idle_ms >= timeout_ms;
}

Result<> Guest::Suspend(const SuspendRequest& request) {
  const std::scoped_lock alone(changing_);
  const bool for_idleness = request.idle_timeout_ms() > 0;
  if (const std::scoped_lock lock(mutex_); record_.vm().state() == Vm::SUSPENDED) {
    // On disk first: a VM that is listed as departing must still be so after a restart.
    VmRecord changed = record_;
    if (request.departing()) {
      MarkDeparting(changed);
    } else if (!for_idleness) {
      changed.mutable_vm()->set_suspended_for_idleness(false);
    }
    if (!deleted_) TRY(deps_.store.Put(request.ref(), ToSavedRecord(changed)));
    record_ = std::move(changed);
    Publish();
    return {};
  }
  std::shared_ptr<MicroVm> micro_vm = TRY(RunningVm());
  TRY(GrowMachine());
  if (for_idleness && !TRY(IsIdle(*micro_vm, request.idle_timeout_ms()))) return {};
  Result<> saved = SaveAndStop(*micro_vm, request, DisksOf(lineage()));
  micro_vm.reset();
  if (!saved) deps_.store.RemoveVmState(request.ref());
  Update([](Vm&) {});
  return saved;
}

Result<> Guest::SaveAndStop(MicroVm& micro_vm, const SuspendRequest& request,
                            const std::vector<SnapshotRef>& ancestors) {
  VmRecord asleep = record();
  Vm& vm = *asleep.mutable_vm();
  CaptureResult held = TRY(micro_vm.CaptureAndHold(vm.shape()));
  held.snapshot.metadata = metadata();
  TRY(Bundle(held.snapshot, ancestors));
  held.snapshot.purpose =
      request.departing() ? Snapshot::Purpose::kDeparture : Snapshot::Purpose::kSuspension;
  const SavedSnapshot saved =
      TRY(deps_.store.Save(vm.ref(), held.snapshot, request.keys(), [](uint64_t, uint64_t) {}));
  *asleep.mutable_manifest() = saved.manifest;
  asleep.clear_vmm();
  asleep.clear_disks_of();
  asleep.clear_ancestors();
  vm.set_state(Vm::SUSPENDED);
  vm.set_suspended_at_unix_ns(held.at_unix_ns);
  vm.set_suspended_for_idleness(request.idle_timeout_ms() > 0);
  if (request.departing()) MarkDeparting(asleep);
  vm.clear_address();
  vm.clear_idle_ms();
  TRY(deps_.store.Prepare(vm.ref(), ToSavedRecord(asleep)));

  std::unique_lock lock(mutex_);
  if (!vm_ || deleted_) return Fail("it ended while it was being saved");
  TRY(JournalChange([&](VmRecord& each) { *each.mutable_manifest() = saved.manifest; }));
  ++incarnation_;
  vm_.reset();
  const SnapshotRef origin = std::move(origin_);
  const Lineage lineage = std::move(lineage_);
  reservation_.reset();
  lock.unlock();
  micro_vm.Stop();
  // The draft is all that is left of it now, and the next husk would try to commit it too.
  if (const Result<> committed = deps_.store.Commit(vm.ref()); !committed) {
    LogWarning(asleep.name(), " won't survive a power cut: ", committed.error().message);
  }
  lock.lock();
  record_ = std::move(asleep);
  return {};
}

Result<> Guest::RewriteSavedRecord() {
  if (deleted_) return {};
  return deps_.store.Put(record_.vm().ref(), ToSavedRecord(record_));
}

Result<> Guest::Resume(const ResumeRequest& request, bool for_call) {
  const std::scoped_lock alone(changing_);
  const VmRecord asleep = record();
  const Vm& vm = asleep.vm();
  if (vm.state() != Vm::SUSPENDED) {
    Update([](Vm&) {});
    return {};
  }
  if (for_call && vm.departing()) return Fail("it is moving to another node");
  const auto load_origin = [&]() -> Result<Origin> {
    SnapshotRef snapshot = TRY(Reawaken(request.keys()));
    return Origin{.snapshot = std::move(snapshot), .own_state = true};
  };
  const auto start = [&](Guest& successor) -> Result<AgentWatch> {
    Startup startup;
    TRY(successor.RestoreFrozen(load_origin, startup));
    const VmRecord restored = successor.record();
    VmRecord::Resuming resuming;
    resuming.set_vmm(restored.vmm());
    resuming.set_network_slot(restored.network_slot());
    resuming.set_restored_at_unix_ns(startup.restored.at_unix_ns);
    resuming.set_signal(request.signal());
    if (const std::scoped_lock lock(mutex_); !deleted_) {
      TRY(JournalChange([&](VmRecord& each) { *each.mutable_resuming() = resuming; }));
    }
    Result<> sent = deps_.store.Retract(vm.ref());
    if (sent) sent = successor.SendThaw(startup, resuming.signal());
    if (sent) {
      const Deadline deadline = After(kThawPatience);
      auto watch = successor.AwaitRunning(startup, PreservingSetup(resuming.signal()), deadline);
      if (watch) return watch;
      if (!StaysFrozen(*startup.restored.agent, watch.error(), deadline)) {
        return successor.AssumeThawed(startup, watch.error());
      }
      sent = watch.error();
    }

    // Its workload can't have run, so the saved state stands.
    const std::scoped_lock lock(mutex_);
    record_.clear_resuming();
    Publish();
    (void)deps_.store.Commit(vm.ref());
    return sent.error();
  };
  const auto reservation = TRY(deps_.capacity.Reserve(deps_.capacity.ShareOf(vm.shape())));
  return EndResumption(Replace(asleep, reservation, start));
}

Result<> Guest::SendThaw(Startup& startup, bool signal) {
  agent::Resume resume;
  resume.set_same_machine(true);
  *resume.mutable_setup() = PreservingSetup(signal);
  return SendResume(startup, std::move(resume));
}

Result<Guest::AgentWatch> Guest::AssumeThawed(Startup& startup, const Error& why) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<MicroVm> micro_vm = vm_;
  lock.unlock();
  if (const auto await_exit = micro_vm->WatchExit();
      await_exit && (*await_exit)(After(kExitGrace))) {
    return Because(Failure::GUEST_EXITED, micro_vm->ExitReason());
  }
  LogWarning(record().name(), " has been resumed, but ", ToFailure(why).message());
  Update([](Vm& vm) { vm.set_state(Vm::RUNNING); });
  // An agent that is only slow goes on to report there.
  return std::move(startup.restored.agent);
}

Result<> Guest::EndResumption(Result<> resumed) {
  const VmRecord now = record();
  if (!now.has_resuming()) return resumed;
  // Its workload may have run before its VM failed, and must not run from that state again.
  MarkEnded(resumed.error());
  deps_.store.RemoveVmState(now.vm().ref());
  return resumed;
}

Result<> Guest::Rollback(const LoadOrigin& load_origin, const RollbackRequest& request) {
  const std::scoped_lock alone(changing_);
  VmRecord next = record();
  Vm& vm = *next.mutable_vm();
  if (vm.rollback_token() == request.token()) {
    Update([](Vm&) {});
    return {};
  }
  Capacity::Reservation reservation;
  if (vm.state() == Vm::SUSPENDED) {
    reservation = TRY(deps_.capacity.Reserve(deps_.capacity.ShareOf(vm.shape())));
    // Only for its lineage. A saved state that can't be loaded is one reason to roll back.
    (void)Reawaken(request.start().branch().keys());
  } else {
    TRY(RunningVm());
  }
  next.set_inherits_headers(request.start().inherits_headers());
  vm.set_rollback_token(request.token());
  vm.clear_command_exit();
  vm.clear_incidents();
  vm.clear_command_restarts();
  vm.clear_growing_to();
  const auto load_fitting = [&]() -> Result<Origin> {
    Origin origin = TRY(load_origin());
    TRY(CheckFits(origin.snapshot->metadata.shape(), vm.shape()));
    origin.size.set_memory_bytes(vm.shape().memory_bytes());
    origin.size.set_disk_bytes(vm.shape().disk_bytes());
    return origin;
  };
  return Replace(next, reservation, [&](Guest& successor) {
    return successor.Restore(load_fitting, request.start().setup());
  });
}

Result<> Guest::Replace(VmRecord record, Capacity::Reservation reservation,
                        const std::function<Result<AgentWatch>(Guest& successor)>& start) {
  const Ref ref = record.vm().ref();
  const bool was_suspended = record.has_manifest();
  record.clear_manifest();
  record.clear_resuming();
  Vm& vm = *record.mutable_vm();
  vm.clear_suspended_for_idleness();
  vm.clear_idle_ms();
  vm.clear_wanted();
  vm.clear_departing();
  vm.clear_manifest();
  const auto successor = std::make_shared<Guest>(deps_, std::move(record));
  successor->unlisted_ = true;
  successor->lineage_.clear();

  std::unique_lock lock(mutex_);
  if (deleted_) return Fail("it was deleted");
  successor_ = successor;
  successor->credentials_ = credentials_;
  (void)ApplyFence();
  lock.unlock();
  Result<AgentWatch> watch = start(*successor);
  lock.lock();
  successor_.reset();
  if (!watch) return watch.error();
  if (deleted_ || (!vm_ && !was_suspended)) return Fail("it has ended");

  // The journal names the new VM before the saved state goes, and watchers hear of it only then.
  ++incarnation_;
  record_ = successor->record_;
  NoteLineage();
  vm_.swap(successor->vm_);
  origin_.swap(successor->origin_);
  if (reservation) reservation_ = std::move(reservation);
  if (was_suspended) {
    (void)deps_.vm_journal.Write(ref, record_);
    (void)deps_.store.Retract(ref);
  }
  Publish();
  lock.unlock();
  MonitorInBackground(*std::move(watch));
  if (was_suspended) deps_.store.RemoveVmState(ref);
  // The old VM may have copies to finish, and those who wait to use the new one needn't wait too.
  Detach([successor] { successor->Abort(); });
  return {};
}

}  // namespace ramet::husk
