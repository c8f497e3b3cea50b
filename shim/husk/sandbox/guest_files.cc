// A guest's part in diffs and merges.

#include <shared_mutex>

#include "shim/husk/sandbox/guest.h"

namespace ramet::husk {

Lineage Guest::lineage() const {
  const std::scoped_lock lock(mutex_);
  return lineage_;
}

void Guest::KeepLineage() const {
  for (const std::shared_ptr<Ancestor>& ancestor : lineage()) ancestor->Keep();
}

void Guest::NoteLineage() {
  record_.clear_ancestors();
  for (const std::shared_ptr<Ancestor>& each : lineage_) record_.add_ancestors(each->name());
}

Result<Sighting> Guest::LoadSavedState(const Keys& keys) const {
  const VmRecord asleep = record();
  Snapshot snapshot = TRY(deps_.store.Load(asleep.vm().ref(), asleep.manifest(), keys));
  Lineage lineage = TRY(deps_.ancestors.Detach(asleep.vm().ref(), snapshot));
  return Sighting{std::make_shared<const Snapshot>(std::move(snapshot)), std::move(lineage)};
}

Result<SnapshotRef> Guest::Reawaken(const Keys& keys) {
  Sighting saved = TRY(LoadSavedState(keys));
  std::unique_lock lock(mutex_);
  lineage_.swap(saved.lineage);
  NoteLineage();
  lock.unlock();
  KeepLineage();
  return saved.snapshot;
}

Result<Sighting> Guest::Look(const Keys& keys) {
  const std::shared_lock steady(changing_);
  if (RunningVm()) TRY(GrowMachine());
  const Vm vm = record().vm();
  if (vm.state() == Vm::SUSPENDED) return LoadSavedState(keys);
  Snapshot snapshot;
  if (vm.keeps_disks()) {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<KeptDisks> kept = disks_;
    lock.unlock();
    if (!kept) return Fail("it was deleted");
    snapshot = TRY(kept->Read(vm.shape()));
  } else {
    const std::shared_ptr<MicroVm> micro_vm = TRY(RunningVm());
    TRY(deps_.capacity.CheckFree(deps_.capacity.ShareOf(vm.shape())));
    // Nothing is left of this if the husk dies, and the hold ends at once.
    snapshot = TRY(micro_vm->CaptureAndHold(vm.shape())).snapshot;
  }
  snapshot.metadata = metadata();
  return Sighting{std::make_shared<const Snapshot>(std::move(snapshot)), lineage()};
}

Result<> Guest::AdmitSecrets() {
  // So that no capture is under way that takes it to hold none.
  const std::scoped_lock alone(changing_);
  TRY(RunningVm());
  const std::scoped_lock lock(mutex_);
  TRY(JournalChange([](VmRecord& each) { each.mutable_vm()->set_holds_secrets(true); }));
  Publish();
  return {};
}

}  // namespace ramet::husk
