// The instants that forks descend from, which diffs and merges start from.
//
// A fork only takes a reference to the snapshot that it was started from. When that is first
// needed, or has been held for a while, it is flushed, and from then on only its disks are held.
// The keeper has it for as long as any running guest does, and a suspended guest has it in its
// saved state.
#pragma once

#include "shim/husk/host/keeper.h"
#include "shim/husk/sandbox/flush.h"

namespace ramet::husk {

// Thread-safe.
class Ancestor {
 public:
  Ancestor(Keeper& keeper, const Flusher& flusher, CaptureNote note, SnapshotRef snapshot,
           bool kept);
  Ancestor(const Ancestor&) = delete;
  ~Ancestor();

  // The keeper's.
  const std::string& name() const { return note_.ancestor(); }
  const snapshot::Instant& instant() const { return instant_; }
  Clock::time_point held_since() const { return held_since_; }

  Result<SnapshotRef> Disks();
  // Gives it to the keeper, unless that has been done.
  void Keep();

 private:
  // Needs `keeping_`.
  void Put();

  Keeper& keeper_;
  const Flusher& flusher_;
  const CaptureNote note_;
  const snapshot::Instant instant_;
  const Clock::time_point held_since_ = Clock::now();
  // It comes before `keeping_`, and guards the next two.
  SharedMutex flushing_;
  int failures_ = 0;
  std::optional<Error> hopeless_;
  // Guards `kept_`. `snapshot_` changes under both.
  SharedMutex keeping_;
  bool kept_;
  SnapshotRef snapshot_;
};

// A guest's, the nearest first.
using Lineage = std::vector<std::shared_ptr<Ancestor>>;

// All of a node's. Thread-safe.
class Ancestors {
 public:
  Ancestors(Keeper& keeper, const Flusher& flusher);

  // For a guest that starts from `snapshot`, whose source has the lineage `further`.
  Lineage Descend(const Ref& guest, const SnapshotRef& snapshot, const Lineage& further);
  // For one that the keeper has. It stays there if Find gives it to a guest before the result goes.
  std::shared_ptr<Ancestor> Adopt(const CaptureNote& note);
  Lineage Find(const google::protobuf::RepeatedPtrField<std::string>& names);

  // Takes those out of a loaded snapshot that it was saved with.
  Result<Lineage> Detach(const Ref& guest, Snapshot& snapshot);

 private:
  // Needs `mutex_`.
  std::shared_ptr<Ancestor> Add(CaptureNote note, SnapshotRef snapshot, bool kept);
  CaptureNote NoteOn(const Ref& guest, const Snapshot& snapshot);
  void FlushOld();

  Keeper& keeper_;
  const Flusher& flusher_;
  std::mutex mutex_;  // Guards the next three.
  uint64_t made_ = 0;
  std::map<std::string, std::weak_ptr<Ancestor>> by_name_;
  // By namespace and instant. All forks of one share it.
  std::map<std::string, std::weak_ptr<Ancestor>> by_instant_;
  Thread flushing_;
};

// The disks of each, up to the first that can't be had, which is logged.
std::vector<SnapshotRef> DisksOf(const Lineage& lineage);

}  // namespace ramet::husk
