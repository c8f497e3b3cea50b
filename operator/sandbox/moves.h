// Moving a VM off a node that is being drained, or that has no room to resume it.
//
// It is suspended as departing, fetched by another node, given to that node in its status, and
// resumed there. Nothing but this reconciler can wake a departing VM, and the status changes only
// if both nodes have the same digest, so the state that resumes is always the newest. The hand-over
// is written only over a status that says Moving, and a move that is called off first stores
// another reason, so only one of the two happens. The sweep deletes whichever copy the status
// doesn't name.
#pragma once

#include "operator/sandbox/context.h"
#include "operator/sandbox/decisions.h"

namespace ramet::op {

// Passes if the VM is to stay on `node` for now. If that is because no node can take it, it returns
// a sentence that says so, for the end of the Ready condition's message.
Step<std::string> MoveIfNeeded(SandboxContext& ctx, HuskClient& node, const VmObservation& seen);

}  // namespace ramet::op
