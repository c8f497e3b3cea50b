#include "shim/vmm/kvm/cpu_features.h"

#include <asm/kvm_para.h>

#include <algorithm>
#include <array>

namespace ramet::vmm {
namespace {

using Entry = kvm_cpuid_entry2;

struct Feature {
  int bit;
  const char* name;
  // The lowest baseline that has it, or 0 for none.
  uint32_t level = 0;
};

// A register in which each bit is a feature.
struct Word {
  uint32_t function;
  uint32_t index;
  uint32_t Entry::*value;
  const char* name;
  std::vector<Feature> known;
  // The bits that every baseline has, beside the known ones.
  uint32_t common = 0;
};

// clang-format off
const std::vector<Word>& Words() {
  static const std::vector<Word> words = {
      {1, 0, &Entry::ecx, "1.ecx",
       {{0, "sse3", 2}, {1, "pclmulqdq", 2}, {9, "ssse3", 2}, {12, "fma", 3}, {13, "cx16", 2},
        {17, "pcid"}, {19, "sse4_1", 2}, {20, "sse4_2", 2}, {21, "x2apic", 2}, {22, "movbe", 3},
        {23, "popcnt", 2}, {24, "tsc_deadline", 2}, {25, "aes", 2}, {26, "xsave", 3},
        {27, "osxsave", 3}, {28, "avx", 3}, {29, "f16c", 3}, {30, "rdrand", 3},
        {31, "hypervisor", 2}}},
      {1, 0, &Entry::edx, "1.edx", {}, 0x178bfbff},
      {7, 0, &Entry::ebx, "7.ebx",
       {{0, "fsgsbase", 3}, {3, "bmi1", 3}, {4, "hle"}, {5, "avx2", 3}, {7, "smep", 3},
        {8, "bmi2", 3}, {9, "erms"}, {10, "invpcid"}, {11, "rtm"}, {16, "avx512f", 4},
        {17, "avx512dq", 4}, {18, "rdseed", 4}, {19, "adx", 4}, {20, "smap", 4},
        {21, "avx512ifma"}, {23, "clflushopt", 4}, {24, "clwb"}, {26, "avx512pf"},
        {27, "avx512er"}, {28, "avx512cd", 4}, {29, "sha_ni"}, {30, "avx512bw", 4},
        {31, "avx512vl", 4}}},
      {7, 0, &Entry::ecx, "7.ecx",
       {{1, "avx512vbmi"}, {2, "umip"}, {3, "pku"}, {8, "gfni"}, {9, "vaes"}, {10, "vpclmulqdq"},
        {11, "avx512_vnni"}, {16, "la57"}, {22, "rdpid"}}},
      {7, 0, &Entry::edx, "7.edx",
       {{4, "fsrm"}, {10, "md_clear", 2}, {24, "amx_tile"}, {26, "spec_ctrl", 2}, {27, "stibp", 2},
        {29, "arch_capabilities"}, {31, "ssbd", 2}}},
      {7, 1, &Entry::eax, "7.1.eax", {{4, "avx_vnni"}, {5, "avx512_bf16"}}},
      {0xd, 0, &Entry::eax, "0xd.eax",
       {{0, "x87 state", 2}, {1, "SSE state", 2}, {2, "AVX state", 3}, {5, "opmask state", 4},
        {6, "upper ZMM state", 4}, {7, "high ZMM state", 4}, {9, "PKRU state"}}},
      {0xd, 1, &Entry::eax, "0xd.1.eax", {{0, "xsaveopt", 3}, {1, "xsavec"}, {3, "xsaves"}}},
      {KVM_CPUID_FEATURES, 0, &Entry::eax, "kvm.eax", {}, ~uint32_t{0}},
      {0x80000001, 0, &Entry::ecx, "0x80000001.ecx",
       {{0, "lahf_lm", 2}, {5, "lzcnt", 3}, {6, "sse4a"}, {8, "prefetchw", 4}}},
      {0x80000001, 0, &Entry::edx, "0x80000001.edx",
       {{11, "syscall", 2}, {20, "nx", 2}, {26, "pdpe1gb", 3}, {27, "rdtscp", 2}, {29, "lm", 2}},
       0x0183f3ff},
      {0x80000008, 0, &Entry::ebx, "0x80000008.ebx", {{12, "ibpb", 2}}},
  };
  return words;
}
// clang-format on

bool Holds(const Entry& entry, const Word& word) {
  const bool indexed = (entry.flags & KVM_CPUID_FLAG_SIGNIFCANT_INDEX) != 0;
  return entry.function == word.function && (!indexed || entry.index == word.index);
}

uint32_t ValueOf(const Cpuid& cpuid, const Word& word) {
  uint32_t value = 0;
  for (const Entry& entry : cpuid) value |= Holds(entry, word) ? entry.*word.value : 0;
  return value;
}

}  // namespace

void LimitFeatures(Cpuid& cpuid, uint32_t level) {
  if (level == 0) return;
  for (const Word& word : Words()) {
    uint32_t allowed = word.common;
    for (const Feature& feature : word.known) {
      if (feature.level != 0 && feature.level <= level) allowed |= uint32_t{1} << feature.bit;
    }
    for (Entry& entry : cpuid) {
      if (Holds(entry, word)) entry.*word.value &= allowed;
    }
  }
}

std::string VendorOf(const Cpuid& cpuid) {
  const auto first = std::ranges::find(cpuid, 0U, &Entry::function);
  if (first == cpuid.end()) return "unknown";
  const std::array words = {first->ebx, first->edx, first->ecx};
  return Printable({reinterpret_cast<const char*>(words.data()), sizeof words});
}

std::vector<std::string> MissingFeatures(const Cpuid& wanted, const Cpuid& offered) {
  std::vector<std::string> names;
  for (const Word& word : Words()) {
    const uint32_t missing = ValueOf(wanted, word) & ~ValueOf(offered, word);
    for (int bit = 0; bit < 32; ++bit) {
      if ((missing >> bit & 1) == 0) continue;
      const auto known = std::ranges::find(word.known, bit, &Feature::bit);
      names.push_back(known != word.known.end() ? known->name : Cat(word.name, " bit ", bit));
    }
  }
  return names;
}

}  // namespace ramet::vmm
