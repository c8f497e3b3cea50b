// The processor that a guest sees.
#pragma once

#include <cstdint>
#include <vector>

#include "lib/base/fd.h"
#include "shim/vmm/kvm/abi.h"

namespace ramet::vmm {

using Cpuid = std::vector<kvm_cpuid_entry2>;

inline constexpr size_t kMaxCpuidEntries = 256;

// `kvm` is /dev/kvm.
Result<Cpuid> SupportedCpuid(const Fd& kvm);

// What KVM supports, as core `index` of one package of `count`, less the features whose state a
// snapshot doesn't carry.
Cpuid MakeCpuid(const Cpuid& supported, uint32_t index, uint32_t count);

}  // namespace ramet::vmm
