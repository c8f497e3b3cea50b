#include "lib/cpu/features.h"

#include <algorithm>
#include <array>
#include <initializer_list>

#include "lib/base/strings.h"

namespace ramet::cpu {
namespace {

// In place of a level: a guest that has seen the bit runs correctly without it. Such a bit tells of
// speed, or asks for a precaution. Every baseline passes it on, and no node is refused for it.
constexpr uint32_t kHint = 1;
constexpr size_t kMostNameBytes = 512;

struct Feature {
  int bit;
  const char* name;
  // The lowest baseline that has it, or 0 for none.
  uint32_t level = 0;
  uint32_t amd_level = level;
};

struct Features {
  const char* word_name;
  std::initializer_list<Feature> known;
  // The bits that every baseline has, beside the known ones.
  uint32_t common = 0;
};

// By Word.
// clang-format off
constexpr std::array<Features, kWords> kFeatures = {{
    {"1.ecx",
     {{0, "sse3", 2}, {1, "pclmulqdq", 2}, {9, "ssse3", 2}, {12, "fma", 3}, {13, "cx16", 2},
      {17, "pcid", 2, 4}, {19, "sse4_1", 2}, {20, "sse4_2", 2}, {21, "x2apic", 2},
      {22, "movbe", 3}, {23, "popcnt", 2}, {24, "tsc_deadline", 2}, {25, "aes", 2},
      {26, "xsave", 3}, {27, "osxsave", 3}, {28, "avx", 3}, {29, "f16c", 3}, {30, "rdrand", 3},
      {31, "hypervisor", 2}}},
    {"1.edx", {}, 0x178bfbff},
    {"7.ebx",
     {{0, "fsgsbase", 3}, {1, "tsc_adjust"}, {3, "bmi1", 3}, {4, "hle"}, {5, "avx2", 3},
      {7, "smep", 3}, {8, "bmi2", 3}, {9, "erms", kHint}, {10, "invpcid", 3, 4}, {11, "rtm"},
      {14, "mpx"}, {16, "avx512f", 4}, {17, "avx512dq", 4}, {18, "rdseed", 4}, {19, "adx", 4},
      {20, "smap", 4}, {21, "avx512ifma"}, {23, "clflushopt", 4}, {24, "clwb"}, {26, "avx512pf"},
      {27, "avx512er"}, {28, "avx512cd", 4}, {29, "sha_ni"}, {30, "avx512bw", 4},
      {31, "avx512vl", 4}}},
    {"7.ecx",
     {{1, "avx512vbmi"}, {2, "umip"}, {3, "pku"}, {5, "waitpkg"}, {6, "avx512_vbmi2"},
      {8, "gfni"}, {9, "vaes"}, {10, "vpclmulqdq"}, {11, "avx512_vnni"}, {12, "avx512_bitalg"},
      {14, "avx512_vpopcntdq"}, {16, "la57"}, {22, "rdpid"}, {24, "bus_lock_detect"},
      {25, "cldemote"}, {27, "movdiri"}, {28, "movdir64b"}}},
    {"7.edx",
     {{4, "fsrm", kHint}, {8, "avx512_vp2intersect"}, {10, "md_clear", 2}, {14, "serialize"},
      {16, "tsxldtrk"}, {22, "amx_bf16"}, {23, "avx512_fp16"}, {24, "amx_tile"}, {25, "amx_int8"},
      {26, "spec_ctrl", 2}, {27, "stibp", 2}, {28, "flush_l1d"}, {29, "arch_capabilities", 2, 0},
      {31, "ssbd", 2}}},
    {"7.1.eax",
     {{4, "avx_vnni"}, {5, "avx512_bf16"}, {7, "cmpccxadd"}, {10, "fzrm", kHint},
      {11, "fsrs", kHint}, {12, "fsrc", kHint}, {21, "amx_fp16"}, {23, "avx_ifma"}, {26, "lam"}}},
    {"0xd.eax",
     {{0, "x87 state", 2}, {1, "SSE state", 2}, {2, "AVX state", 3}, {5, "opmask state", 4},
      {6, "upper ZMM state", 4}, {7, "high ZMM state", 4}, {9, "PKRU state"}}},
    {"0xd.1.eax", {{0, "xsaveopt", 3}, {1, "xsavec"}, {2, "xgetbv1"}, {3, "xsaves"}, {4, "xfd"}}},
    {"kvm.eax", {}, ~uint32_t{0}},
    {"0x80000001.ecx", {{0, "lahf_lm", 2}, {5, "lzcnt", 3}, {6, "sse4a"}, {8, "prefetchw", 4}}},
    {"0x80000001.edx",
     {{11, "syscall", 2}, {20, "nx", 2}, {26, "pdpe1gb", 3}, {27, "rdtscp", 2}, {29, "lm", 2}},
     0x0183f3ff},
    // KVM offers AMD's three controls exactly where it offers Intel's, in 7.edx.
    {"0x80000008.ebx",
     {{0, "clzero"}, {2, "xsaveerptr", 0, 3}, {9, "wbnoinvd"}, {12, "ibpb", 2},
      {14, "amd_ibrs", 2}, {15, "amd_stibp", 2}, {17, "stibp_always_on", kHint},
      {24, "amd_ssbd", 2}, {25, "virt_ssbd"}, {26, "amd_ssb_no"}, {28, "amd_psfd"},
      {30, "ibpb_ret"}}},
    {"7.1.edx",
     {{4, "avx_vnni_int8"}, {5, "avx_ne_convert"}, {8, "amx_complex"}, {14, "prefetchiti", kHint},
      {19, "avx10"}}},
    {"7.2.edx",
     {{0, "intel_psfd"}, {1, "ipred_ctrl"}, {2, "rrsba_ctrl"}, {3, "ddpd_u"}, {4, "bhi_ctrl"},
      {5, "mcdt_no"}}},
    {"0x80000007.edx", {{8, "invariant_tsc", 2}}},
    {"0x80000021.eax",
     {{0, "no_nested_data_bp", kHint}, {1, "wrmsr_xx_base_ns", kHint}, {2, "lfence_rdtsc", kHint},
      {5, "verw_clear", kHint}, {6, "null_sel_clr_base", 4}, {8, "autoibrs"},
      {9, "no_smm_ctl_msr", kHint}, {27, "sbpb"}, {28, "ibpb_brtype"}, {29, "srso_no"},
      {30, "srso_user_kernel_no"}}},
    {"0x80000021.ecx", {{1, "tsa_sq_no"}, {2, "tsa_l1_no"}, {7, "tsa_fill_no"}}},
    // The three of level 3 each spare a guest work in every system call. Cascade Lake and its
    // successors have them, so what boots on those stays on those.
    {"arch_capabilities",
     {{0, "rdcl_no", 3}, {1, "ibrs_all", 3}, {2, "rsba", kHint},
      {3, "skip_vmentry_l1dflush", kHint}, {4, "ssb_no"}, {5, "mds_no", 3},
      {6, "pschange_mc_no", kHint}, {7, "tsx_ctrl"}, {8, "taa_no"}, {13, "sbdr_ssdp_no"},
      {14, "fbsdp_no"}, {15, "psdp_no"}, {17, "fb_clear", kHint}, {19, "rrsba", kHint},
      {20, "bhi_no"}, {24, "pbrsb_no"}, {26, "gds_no"}, {27, "rfds_no"},
      {28, "rfds_clear", kHint}}},
    {"arch_capabilities.high", {{30, "its_no"}}},
}};
// clang-format on
static_assert(kFeatures.back().word_name != nullptr, "each word has a row");

}  // namespace

uint32_t BaselineOf(Word word, uint32_t level, Vendor vendor) {
  uint32_t bits = kFeatures.at(word).common;
  for (const Feature& feature : kFeatures.at(word).known) {
    const uint32_t lowest = vendor == Vendor::kAmd ? feature.amd_level : feature.level;
    if (lowest != 0 && lowest <= level) bits |= uint32_t{1} << feature.bit;
  }
  return bits;
}

std::string NameMissing(std::span<const uint32_t> wanted, std::span<const uint32_t> offered) {
  std::string names;
  for (size_t word = 0; word < std::min(wanted.size(), offered.size()); ++word) {
    const uint32_t missing = wanted[word] & ~offered[word];
    // A word from a later release is for the husks to compare, since they know its hints.
    if (missing == 0 || word >= kWords) continue;
    const Features& features = kFeatures.at(word);
    for (int bit = 0; bit < 32 && names.size() < kMostNameBytes; ++bit) {
      const auto* known = std::ranges::find(features.known, bit, &Feature::bit);
      const bool has_name = known != features.known.end();
      if ((missing >> bit & 1) == 0 || (has_name && known->level == kHint)) continue;
      names += names.empty() ? "" : ", ";
      names += has_name ? known->name : Cat(features.word_name, " bit ", bit);
    }
  }
  return names;
}

}  // namespace ramet::cpu
