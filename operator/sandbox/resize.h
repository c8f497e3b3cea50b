// Bringing a sandbox to the size that its spec asks for.
#pragma once

#include "operator/sandbox/context.h"

namespace ramet::op {

// Its own resources, or its group's where those are larger.
husk::Size WantedSize(const SandboxContext& ctx);

// What a copy of a machine of that shape starts as, unless the spec asks for less.
Step<husk::Shape> ShapeOfCopy(const SandboxContext& ctx, const husk::Shape& source);

// Has the node grow the VM, and says in the condition ResizePending why it isn't yet as asked. It
// never keeps the sandbox from being Ready. Only with `may_begin` does it ask anything of the node.
void SyncSize(SandboxContext& ctx, HuskClient& node, const husk::Vm& vm, bool may_begin);

}  // namespace ramet::op
