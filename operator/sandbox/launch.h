// Giving a Sandbox's VM to a husk: on the best node that has room, and only once.
#pragma once

#include "operator/sandbox/context.h"

namespace ramet::op {

// Passes once a husk has the VM, and status.node_name names it. Returns false if one had it
// already.
Step<bool> Launch(SandboxContext& ctx);

// Passes once a husk has accepted a VM that is to take the place of the Sandbox's lost one.
Step<> LaunchFromCheckpoint(SandboxContext& ctx, const Branch& checkpoint);

// With all that the spec names read from its Secrets, and with no fork point or Branch yet.
Step<husk::StartRequest> PrepareStart(SandboxContext& ctx);

}  // namespace ramet::op
