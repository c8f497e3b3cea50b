// Booting a sandbox again from its own disks: when its user asks, and when its policy says so.
#pragma once

#include "operator/sandbox/context.h"

namespace ramet::op {

inline constexpr const char* kRebootedCondition = "Rebooted";

// Records the node's answer to the restart annotation, or refuses that, and says in a condition
// that the guest has booted again.
void RecordRestart(SandboxContext& ctx, const husk::Vm& vm);

// Has the node restart the VM, once the back-off allows.
Outcome Restart(SandboxContext& ctx, HuskClient& node, const husk::Vm& vm);

// For a Sandbox that has ended. Notes whether it still keeps its disk, and passes unless its user
// has asked for a restart from that.
Step<> ReviveIfAsked(SandboxContext& ctx);

}  // namespace ramet::op
