// The processor features that a guest may have come to rely on.
#pragma once

#include <string>

#include "shim/vmm/kvm/cpuid.h"

namespace ramet::vmm {

// Hides all that isn't in x86-64's `level`, 2 to 4, or common to the servers that have that level.
// Level 0 hides nothing.
void LimitFeatures(Cpuid& cpuid, uint32_t level);

// Such as "GenuineIntel".
std::string VendorOf(const Cpuid& cpuid);
// The names of the features of `wanted` that `offered` lacks.
std::vector<std::string> MissingFeatures(const Cpuid& wanted, const Cpuid& offered);

}  // namespace ramet::vmm
