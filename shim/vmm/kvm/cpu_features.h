// Where KVM's structures have the features of lib/cpu/features.h.
#pragma once

#include <array>
#include <string>

#include "lib/cpu/features.h"
#include "shim/vmm/kvm/cpuid.h"

namespace ramet::vmm {

inline constexpr uint32_t kArchCapabilitiesMsr = 0x10a;

// Hide all that isn't in the baseline of that level, 2 to 4. Level 0 hides nothing.
void LimitFeatures(Cpuid& cpuid, uint32_t level);
uint64_t LimitArchCapabilities(uint64_t value, uint32_t level);

// Such as "GenuineIntel".
std::string VendorOf(const Cpuid& cpuid);
// Whether a guest is told that it can read kArchCapabilitiesMsr.
bool ShowsArchCapabilities(const Cpuid& cpuid);
// What a guest sees of the two.
std::array<uint32_t, cpu::kWords> FeaturesOf(const Cpuid& cpuid, uint64_t arch_capabilities);

}  // namespace ramet::vmm
