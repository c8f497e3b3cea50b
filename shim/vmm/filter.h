#pragma once

#include "lib/base/result.h"

namespace ramet::vmm {

// From now on, any thread that makes a system call that no VMM needs kills the process.
Result<> FilterSystemCalls();

}  // namespace ramet::vmm
