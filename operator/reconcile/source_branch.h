// The Branch that a source stands for.
#pragma once

#include "operator/reconcile/context.h"

namespace ramet::op {

// For a source that names a Branch, a pool or a build. It passes once that Branch has been saved.
Step<BranchPtr> FindSourceBranch(const ReconcileContext& ctx, const Source& source);

// Why nothing can start from the Branch now.
Outcome Unavailable(const Branch& branch);

}  // namespace ramet::op
