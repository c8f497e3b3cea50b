#pragma once

#include "lib/base/result.h"

namespace ramet::guest {

// Zeroes the free memory that lies in blocks too small for the kernel to tell the VMM of.
Result<> ScrubFreeMemory();

}  // namespace ramet::guest
