#pragma once

#include "operator/pass.h"

namespace ramet::op {

// Removes from the connected nodes the VMs and fork points that have no Sandbox, and the templates
// of namespaces that have been deleted. Returns whether any removal is still under way.
Result<bool> Sweep(const World& world);

}  // namespace ramet::op
