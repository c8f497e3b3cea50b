// Garbage collection on the nodes.
#pragma once

#include "operator/reconcile/context.h"

namespace ramet::op {

// Removes from the connected nodes all that has no object or is a stray copy of a VM, and the
// templates of namespaces that have been deleted. Returns whether any removal is still under way.
Result<bool> Sweep(const Dependencies& deps);

// Deletes the Lease of a husk that has long been silent and whose Node is gone, as autoscalers
// leave many.
Result<Requeue> ForgetIfDeleted(const Dependencies& deps, const HuskClient& node);

}  // namespace ramet::op
