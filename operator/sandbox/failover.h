// Bringing a sandbox back from its checkpoint when its VM is lost or out of reach.
//
// The new VM, its successor, is marked with the number of this failover, so a reconcile that
// follows a crash finds it. The status names its node only once it runs. If the old VM turns up
// before that, it stays, with its newer state, and the sweep deletes the successor; if it turns up
// later, the sweep deletes it. The hand-over is written only over a status that says Restoring, and
// while one does the sweep deletes neither.
//
// Only one of them serves at a time. The old VM's husk fences it when the Lease has gone unrenewed
// for failoverAfter, which the operator waits for too, and every new VM starts out fenced: a first
// one too, since the operator may never hear of it again. A fence is opened only under a stored
// status that names its node, and no longer says Restoring.
#pragma once

#include "operator/sandbox/context.h"

namespace ramet::op {

inline constexpr const char* kRestoredCondition = "Restored";

// Its policy's failoverAfter, and zero with no policy.
std::chrono::milliseconds PatienceOf(const SandboxContext& ctx);

// For a Sandbox that has been Ready. Passes if its VM is there, or is to be waited for, or there is
// no checkpoint to bring back.
Step<> FailOverIfLost(SandboxContext& ctx);
// After that has passed. Makes the fence of its VM match its policy, and opens it.
Step<> SyncFence(SandboxContext& ctx, HuskClient& node);

}  // namespace ramet::op
