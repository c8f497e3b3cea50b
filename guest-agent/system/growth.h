// Puts to use the memory and the disk that a running machine has been given.
#pragma once

#include "guest-agent/base/event_loop.h"
#include "proto/agent.pb.h"

namespace ramet::guest {

// Waits for the kernel to have that much. It then grows the root file system, and the limits that
// the kernel set by the size of memory at the boot. It runs the loop.
Result<> AdoptGrowth(EventLoop& loop, const agent::Grow& size);

}  // namespace ramet::guest
