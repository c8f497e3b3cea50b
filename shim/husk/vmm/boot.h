#pragma once

#include "shim/husk/vmm/capture.h"

namespace ramet::husk {

std::string KernelArguments(const Options& options);
agent::Request BootRequest(const store::Image& image, const Shape& shape);

// Proves that the node can run guests, by booting one with no disk until its agent answers.
Result<> BootTrial(const Options& options, const VmmProcess& vmm);

// A copy in memory, which outlives the husk's container. Empty for a kernel that comes without one.
Result<Fd> LoadModulesDisk(const Options& options);

// Boots `image` in a dormant VMM, and captures it before any command has started.
Result<Snapshot> BootTemplate(const Options& options, const VmmProcess& vmm,
                              const store::Image& image, const Fd& modules, Shape shape);
// The same, from the disks that a guest has left.
Result<Snapshot> BootAgain(const Options& options, const VmmProcess& vmm, const Snapshot& disks,
                           const Fd& modules, Shape shape);

}  // namespace ramet::husk
