// From a snapshot to disks that have the files of its instant.
//
// A capture doesn't wait for the guest to write out its cache, so its disks alone are what a power
// cut would leave. A copy of the guest writes it out instead, whose workload stays frozen.
#pragma once

#include "shim/husk/resources/capacity.h"
#include "shim/husk/sandbox/dormant_pool.h"

namespace ramet::husk {

inline bool HasOnlyDisks(const Snapshot& snapshot) { return !snapshot.state.has_machine(); }

// Thread-safe.
class Flusher {
 public:
  Flusher(DormantPool& dormant, Capacity& capacity) : dormant_(dormant), capacity_(capacity) {}

  // Returns a snapshot that has only disks. Fails with ENOTSUP if the guest's agent is too old,
  // and with ECANCELED if that doesn't do as it is asked.
  Result<SnapshotRef> Flush(const std::string& ns, const SnapshotRef& snapshot) const;

 private:
  DormantPool& dormant_;
  Capacity& capacity_;
};

}  // namespace ramet::husk
