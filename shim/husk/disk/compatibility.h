// The compatibility check, or load gate: what a saved snapshot must be before a VM starts from it.
// The snapshot is untrusted until then.
#pragma once

#include "lib/base/result.h"
#include "proto/husk.pb.h"
#include "proto/stored.pb.h"

namespace ramet::husk {

// These two fail with store::kIncompatible. Their messages say what differs and what to do.
Result<> CheckVmmVersion(const stored::Config& config);
// It goes by `machine`. Of `shape` it asks only whether release 0.1.0 booted the guest, for such a
// one loads wherever that release could run it.
Result<> CheckCpu(const snapshot::Machine& machine, const Shape& shape, const Processor& node);

// These two fail with store::kCorrupt.
Result<SnapshotMetadata> ReadMetadata(const stored::Config& config);
Result<> CheckMachine(const snapshot::Machine& machine, const Shape& shape);

}  // namespace ramet::husk
