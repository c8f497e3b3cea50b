// The processor features that a guest may come to rely on: their names, and the baselines.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace ramet::cpu {

// The registers in which each bit is a feature. Saved snapshots and nodes of other releases list
// them in this order, so a new one goes last.
enum Word : uint8_t {
  kLeaf1Ecx,
  kLeaf1Edx,
  kLeaf7Ebx,
  kLeaf7Ecx,
  kLeaf7Edx,
  kLeaf7Sub1Eax,
  kLeafDEax,
  kLeafDSub1Eax,
  kKvmEax,
  kExtended1Ecx,
  kExtended1Edx,
  kExtended8Ebx,
  kLeaf7Sub1Edx,
  kLeaf7Sub2Edx,
  kExtended7Edx,
  kExtended21Eax,
  kExtended21Ecx,
  // The halves of the MSR IA32_ARCH_CAPABILITIES.
  kArchCapabilitiesLow,
  kArchCapabilitiesHigh,
  kWords,
};

// Release 0.1.0 knows only the words before this one.
inline constexpr Word kFirstLaterWord = kLeaf7Sub1Edx;

enum class Vendor : uint8_t { kIntel, kAmd };

// The bits that are in x86-64's `level`, 2 to 4, or common to that vendor's servers that have it.
uint32_t BaselineOf(Word word, uint32_t level, Vendor vendor);

// Such as "avx512f, sha_ni": what a guest that saw `wanted` would miss where `offered` is all there
// is. Both are indexed by Word, and a word that either doesn't list isn't compared.
std::string NameMissing(std::span<const uint32_t> wanted, std::span<const uint32_t> offered);

}  // namespace ramet::cpu
