// Checks a snapshot that a VMM has sent. It is untrusted, as a guest may have taken over its VMM.
#pragma once

#include "shim/husk/host/snapshot.h"

namespace ramet::husk {

// Checks all that the husk itself relies on, and leaves only read-only descriptors of its layers.
// The VMMs that restore it check the rest.
Result<> ValidateSnapshot(Snapshot& snapshot, const Shape& shape);
// The same, but it needn't have memory or a machine.
Result<> ValidateLayers(Snapshot& snapshot, const Shape& shape);

}  // namespace ramet::husk
