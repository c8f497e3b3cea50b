#pragma once

#include "shim/husk/snapshot.h"

namespace ramet::husk {

std::string KernelArguments(const Options& options);
agent::Request BootRequest(const store::Image& image, const Shape& shape);

// Boots `image` in a dormant VMM, and captures it before any command has started.
Result<Snapshot> BootTemplate(const Options& options, const VmmProcess& vmm,
                              const store::Image& image, const Shape& shape);

}  // namespace ramet::husk
