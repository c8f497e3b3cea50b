// Describes the processor that this node offers, and the one that a saved guest relies on.
#pragma once

#include "lib/base/result.h"
#include "proto/husk.pb.h"
#include "proto/snapshot.pb.h"

namespace ramet::husk {

// What a guest that booted here with no baseline would see. It fails as OpenCapableKvm does. KVM
// is asked only until that succeeds. Thread-safe.
Result<Processor> NodeProcessor();

// All that its guest has seen. `machine` may be untrusted.
Processor ProcessorOf(const snapshot::Machine& machine);

// The part of that without which it would crash, or not be restored, among the things that release
// 0.1.0 doesn't check. A guest that it booted has seen those whatever its baseline.
Processor LeastProcessorOf(const snapshot::Machine& machine);

}  // namespace ramet::husk
