// Puts the disks of a guest's ancestors into its snapshot, and takes them out again. They are then
// saved, encrypted and moved with it, and the layers that they share with it are stored once.
#pragma once

#include "shim/husk/host/snapshot.h"

namespace ramet::husk {

// How many generations a guest keeps.
inline constexpr size_t kMaxAncestors = 8;

// With descriptors of its own.
Result<Snapshot> CopyOf(const Snapshot& snapshot);

// Takes as many, from the first on, as a snapshot has room for.
Result<> Bundle(Snapshot& snapshot, const std::vector<SnapshotRef>& ancestors);
// For one that has been loaded, and is untrusted.
Result<std::vector<SnapshotRef>> Unbundle(Snapshot& snapshot);

}  // namespace ramet::husk
