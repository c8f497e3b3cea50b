// Keeps a VM's network as its spec and its Secrets ask.
#pragma once

#include "operator/sandbox/context.h"
#include "operator/sandbox/decisions.h"

namespace ramet::op {

// Gives the husk the VM's rules, unless they came with its start, and the values of their headers.
// What keeps some from working is in the condition NetworkDegraded.
Step<> SyncEgress(SandboxContext& ctx, HuskClient& node, bool just_launched);

// Opens a port on the node for each of the guest's, and leads the Sandbox's Service to those.
Step<> SyncPorts(SandboxContext& ctx, HuskClient& node, const VmObservation& seen);

}  // namespace ramet::op
