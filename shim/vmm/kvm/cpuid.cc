#include "shim/vmm/kvm/cpuid.h"

#include <asm/kvm_para.h>

#include <bit>

#include "shim/vmm/kvm/ioctl.h"

namespace ramet::vmm {
namespace {

constexpr uint32_t Bit(int number) { return uint32_t{1} << number; }

constexpr uint32_t kMonitor = Bit(3), kVmx = Bit(5), kPerfCapabilities = Bit(15);
constexpr uint32_t kTscDeadline = Bit(24), kHypervisor = Bit(31);
constexpr uint32_t kMachineCheck = Bit(7) | Bit(14), kMultiCore = Bit(28);
constexpr uint32_t kSvm = Bit(2), kTopologyExtensions = Bit(22), kPerfCounters = Bit(23);
constexpr uint32_t kTileConfigState = 17, kTileDataState = 18;

// Not asynchronous page faults: a child would wait for pages that its parent asked for.
constexpr uint32_t kParavirtual = Bit(KVM_FEATURE_NOP_IO_DELAY) | Bit(KVM_FEATURE_CLOCKSOURCE2) |
                                  Bit(KVM_FEATURE_CLOCKSOURCE_STABLE_BIT) |
                                  Bit(KVM_FEATURE_PV_EOI) | Bit(KVM_FEATURE_PV_UNHALT) |
                                  Bit(KVM_FEATURE_PV_SEND_IPI);

}  // namespace

Result<Cpuid> SupportedCpuid(const Fd& kvm) {
  Cpuid cpuid(kMaxCpuidEntries);
  TRY(ListIoctl(kvm, KVM(GET_SUPPORTED_CPUID), cpuid));
  return cpuid;
}

Cpuid MakeCpuid(const Cpuid& supported, uint32_t index, uint32_t count) {
  const uint32_t core_bits = std::bit_width(count - 1);
  Cpuid cpuid;
  for (kvm_cpuid_entry2 entry : supported) {
    switch (entry.function) {
      case 1:
        entry.ebx = (entry.ebx & 0xffff) | std::bit_ceil(count) << 16 | index << 24;
        entry.ecx =
            (entry.ecx & ~(kMonitor | kVmx | kPerfCapabilities)) | kTscDeadline | kHypervisor;
        entry.edx = (entry.edx & ~kMachineCheck) | kMultiCore;
        break;
      case 4: {  // Intel's caches: only the third level is shared.
        const uint32_t sharers = (entry.eax >> 5 & 7) == 3 ? std::bit_ceil(count) - 1 : 0;
        entry.eax = (entry.eax & 0x3fff) | sharers << 14 | (std::bit_ceil(count) - 1) << 26;
        break;
      }
      case 0xa:  // Performance counters.
      case 0xb:  // Topology, given below.
      case 0x1f:
      case 0x80000022:
        continue;
      case 0xd:
        // AMX's state, which the VMM doesn't ask for. Before Linux 6.4 KVM offers half of it all
        // the same, and a guest that turns on only that half panics.
        if (entry.index == kTileConfigState || entry.index == kTileDataState) continue;
        if (entry.index == 0) entry.eax &= ~(Bit(kTileConfigState) | Bit(kTileDataState));
        break;
      case KVM_CPUID_FEATURES:
        entry.eax &= kParavirtual;
        break;
      case 0x80000001:
        entry.ecx &= ~(kSvm | kTopologyExtensions | kPerfCounters);
        entry.edx &= ~kMachineCheck;
        break;
      case 0x80000008:
        entry.ecx = (count - 1) | core_bits << 12;
        break;
      default:
        break;
    }
    cpuid.push_back(entry);
  }
  constexpr uint32_t kIndexed = KVM_CPUID_FLAG_SIGNIFCANT_INDEX;
  cpuid.push_back({0xb, 0, kIndexed, 0, 1, 0x100, index});              // Threads.
  cpuid.push_back({0xb, 1, kIndexed, core_bits, count, 0x201, index});  // Cores.
  return cpuid;
}

}  // namespace ramet::vmm
