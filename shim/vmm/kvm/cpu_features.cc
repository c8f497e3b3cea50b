#include "shim/vmm/kvm/cpu_features.h"

#include <asm/kvm_para.h>

#include <algorithm>

namespace ramet::vmm {
namespace {

using Entry = kvm_cpuid_entry2;

struct Place {
  cpu::Word word;
  uint32_t function;
  uint32_t index;
  uint32_t Entry::*value;
};

constexpr std::array<Place, cpu::kWords - 2> kPlaces = {{
    {cpu::kLeaf1Ecx, 1, 0, &Entry::ecx},
    {cpu::kLeaf1Edx, 1, 0, &Entry::edx},
    {cpu::kLeaf7Ebx, 7, 0, &Entry::ebx},
    {cpu::kLeaf7Ecx, 7, 0, &Entry::ecx},
    {cpu::kLeaf7Edx, 7, 0, &Entry::edx},
    {cpu::kLeaf7Sub1Eax, 7, 1, &Entry::eax},
    {cpu::kLeaf7Sub1Edx, 7, 1, &Entry::edx},
    {cpu::kLeaf7Sub2Edx, 7, 2, &Entry::edx},
    {cpu::kLeafDEax, 0xd, 0, &Entry::eax},
    {cpu::kLeafDSub1Eax, 0xd, 1, &Entry::eax},
    {cpu::kKvmEax, KVM_CPUID_FEATURES, 0, &Entry::eax},
    {cpu::kExtended1Ecx, 0x80000001, 0, &Entry::ecx},
    {cpu::kExtended1Edx, 0x80000001, 0, &Entry::edx},
    {cpu::kExtended7Edx, 0x80000007, 0, &Entry::edx},
    {cpu::kExtended8Ebx, 0x80000008, 0, &Entry::ebx},
    {cpu::kExtended21Eax, 0x80000021, 0, &Entry::eax},
    {cpu::kExtended21Ecx, 0x80000021, 0, &Entry::ecx},
}};
static_assert(kPlaces.back().value != nullptr, "each word but the MSR's two has a place");

bool Holds(const Entry& entry, const Place& place) {
  const bool indexed = (entry.flags & KVM_CPUID_FLAG_SIGNIFCANT_INDEX) != 0;
  return entry.function == place.function && (!indexed || entry.index == place.index);
}

std::array<uint32_t, cpu::kWords> WordsOf(const Cpuid& cpuid) {
  std::array<uint32_t, cpu::kWords> words{};
  for (const Place& place : kPlaces) {
    for (const Entry& entry : cpuid) {
      if (Holds(entry, place)) words[place.word] |= entry.*place.value;
    }
  }
  return words;
}

}  // namespace

void LimitFeatures(Cpuid& cpuid, uint32_t level) {
  if (level == 0) return;
  const auto vendor = VendorOf(cpuid) == "GenuineIntel" ? cpu::Vendor::kIntel : cpu::Vendor::kAmd;
  for (const Place& place : kPlaces) {
    for (Entry& entry : cpuid) {
      if (Holds(entry, place)) entry.*place.value &= cpu::BaselineOf(place.word, level, vendor);
    }
  }
}

uint64_t LimitArchCapabilities(uint64_t value, uint32_t level) {
  if (level == 0) return value;
  const uint64_t high = cpu::BaselineOf(cpu::kArchCapabilitiesHigh, level, cpu::Vendor::kIntel);
  const uint64_t low = cpu::BaselineOf(cpu::kArchCapabilitiesLow, level, cpu::Vendor::kIntel);
  return value & (high << 32 | low);
}

std::string VendorOf(const Cpuid& cpuid) {
  const auto first = std::ranges::find(cpuid, 0U, &Entry::function);
  if (first == cpuid.end()) return "unknown";
  const std::array words = {first->ebx, first->edx, first->ecx};
  std::string vendor(reinterpret_cast<const char*>(words.data()), sizeof words);
  std::ranges::replace_if(
      vendor, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return vendor;
}

bool ShowsArchCapabilities(const Cpuid& cpuid) {
  return (WordsOf(cpuid)[cpu::kLeaf7Edx] >> 29 & 1) != 0;
}

std::array<uint32_t, cpu::kWords> FeaturesOf(const Cpuid& cpuid, uint64_t arch_capabilities) {
  std::array words = WordsOf(cpuid);
  if (ShowsArchCapabilities(cpuid)) {
    words[cpu::kArchCapabilitiesLow] = static_cast<uint32_t>(arch_capabilities);
    words[cpu::kArchCapabilitiesHigh] = arch_capabilities >> 32;
  }
  return words;
}

}  // namespace ramet::vmm
