#pragma once

#include "shim/vmm/machine.h"

namespace ramet::vmm {

// Answers the husk on `listener`, and serves the host's side of the devices, until the guest halts
// or the husk asks it to stop. Returns when the process may exit.
Result<> Serve(const Fd& listener, Machine& machine);

}  // namespace ramet::vmm
