// What it takes to boot from disks that a guest has used, and may have crashed on.
#pragma once

#include "guest-agent/system/volumes.h"

namespace ramet::guest {

// Runs the e2fsck of the modules' disk on each of the others, which have no journal. With no such
// disk it does nothing.
Result<> RepairDisks(const Disks& disks, const std::string& modules_device);

// It is on the disk, whole, when this returns.
Result<> WriteProfile(const agent::Profile& profile);
// If the workload has destroyed it: one with `otherwise` and no command, so that files can be read.
agent::Profile ReadProfile(const agent::Boot& otherwise);

}  // namespace ramet::guest
