// What guests see of a CPU, which nodes then take their snapshots, and what a node's KVM must have.

#include "shim/husk/kvm/processor.h"

#include "shim/husk/disk/compatibility.h"
#include "shim/husk/kvm/capabilities.h"
#include "shim/store/saved/blob.h"
#include "shim/vmm/kvm/cpu_features.h"
#include "shim/vmm/kvm/ioctl.h"
#include "test/unit/results.h"

namespace ramet::husk {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

constexpr uint32_t kSubleaves = KVM_CPUID_FLAG_SIGNIFCANT_INDEX;
constexpr uint32_t kPcid = 1 << 17, kAvx2 = 1 << 5, kErms = 1 << 9, kInvpcid = 1 << 10;
constexpr uint32_t kAvx512 = 1 << 16, kSha = 1 << 29, kFsrm = 1 << 4, kArchCapabilities = 1 << 29;
constexpr uint32_t kAutoIbrs = 1 << 8, kAvxVnniInt8 = 1 << 4, kBhiControl = 1 << 4;
constexpr uint32_t kInvariantTsc = 1 << 8, kAmdControls = 1 << 14 | 1 << 15 | 1 << 24;
constexpr uint64_t kNoMeltdown = 1, kEnhancedIbrs = 2, kNoMds = 1 << 5, kNoBhi = 1 << 20;

// A machine in the terms that these tests vary.
struct Cpu {
  std::string_view vendor = "GenuineIntel";
  uint32_t leaf1_ecx = 0, leaf7_ebx = 0, leaf7_edx = 0, leaf7_1_edx = 0, leaf7_2_edx = 0;
  uint32_t extended7_edx = 0, extended8_ebx = 0, extended21_eax = 0;
  uint64_t arch_capabilities = 0, efer = 0, speculation_control = 0;
  uint32_t khz = 2'000'000;

  vmm::Cpuid Leaves() const {
    const auto name = vmm::UnpackEntries<uint32_t>(vendor);
    return {{.function = 0, .ebx = name[0], .ecx = name[2], .edx = name[1]},
            {.function = 1, .ecx = leaf1_ecx},
            {.function = 7, .flags = kSubleaves, .ebx = leaf7_ebx, .edx = leaf7_edx},
            {.function = 7, .index = 1, .flags = kSubleaves, .edx = leaf7_1_edx},
            {.function = 7, .index = 2, .flags = kSubleaves, .edx = leaf7_2_edx},
            {.function = 0x80000007, .edx = extended7_edx},
            {.function = 0x80000008, .ebx = extended8_ebx},
            {.function = 0x80000021, .eax = extended21_eax}};
  }

  snapshot::Machine Saved(uint32_t baseline = 0) const {
    vmm::Cpuid cpuid = Leaves();
    vmm::LimitFeatures(cpuid, baseline);
    snapshot::Machine machine;
    machine.set_tsc_khz(khz);
    snapshot::Vcpu& vcpu = *machine.add_vcpus();
    vcpu.set_cpuid_entries(vmm::PackEntries(cpuid));
    vcpu.set_sregs(vmm::PackEntries<kvm_sregs>({{.efer = efer}}));
    vcpu.set_msr_entries(vmm::PackEntries<kvm_msr_entry>(
        {{.index = 0x48, .data = speculation_control},
         {.index = 0x10a, .data = vmm::LimitArchCapabilities(arch_capabilities, baseline)}}));
    return machine;
  }

  // Without TSC scaling.
  Processor AsNode() const {
    Processor node = ProcessorOf(Saved());
    node.set_least_tsc_khz(khz - khz / 4000);
    node.set_most_tsc_khz(khz + khz / 4000);
    return node;
  }
};

Result<> LoadOn(const Processor& node, const snapshot::Machine& machine) {
  Shape shape;
  *shape.mutable_processor() = ProcessorOf(machine);
  return CheckCpu(machine, shape, node);
}

Result<> LoadOn(const Cpu& node, const Cpu& saver, uint32_t baseline = 0) {
  return LoadOn(node.AsNode(), saver.Saved(baseline));
}

Result<> LoadReleasedOn(const Cpu& node, const Cpu& saver) {
  return CheckCpu(saver.Saved(), Shape(), node.AsNode());
}

TEST(Cpuid, HasNoHalfOfAmxsState) {
  const vmm::Cpuid supported = {{.function = 0xd, .flags = kSubleaves, .eax = 0x202e7},
                                {.function = 0xd, .index = 9, .flags = kSubleaves, .eax = 8},
                                {.function = 0xd, .index = 17, .flags = kSubleaves, .eax = 64}};
  std::map<uint32_t, uint32_t> state_leaf;
  for (const kvm_cpuid_entry2& entry : vmm::MakeCpuid(supported, 0, 1)) {
    if (entry.function == 0xd) state_leaf[entry.index] = entry.eax;
  }
  EXPECT_EQ(state_leaf, (std::map<uint32_t, uint32_t>{{0, 0x2e7}, {9, 8}}));
}

TEST(Gate, NamesTheVendorOrTheFeaturesThatDiffer) {
  Must(LoadOn({.leaf7_ebx = kAvx2 | kSha}, {.leaf7_ebx = kAvx2}));
  EXPECT_THAT(ErrorOf(LoadOn({.leaf7_ebx = kAvx2}, {.leaf7_ebx = kAvx2 | kAvx512 | kSha | 4})),
              AllOf(HasSubstr("lacks 7.ebx bit 2, avx512f, sha_ni;"), HasSubstr("--cpu-baseline")));
  const Result<> other_vendor = LoadOn({.vendor = "AuthenticAMD"}, Cpu());
  EXPECT_THAT(ErrorOf(other_vendor), AllOf(HasSubstr("GenuineIntel"), Not(HasSubstr("baseline"))));
  EXPECT_EQ(other_vendor.error().code, store::kIncompatible);
}

TEST(Gate, LooksAtEveryVcpu) {
  for (const Cpu& odd : {Cpu{.vendor = "AuthenticAMD"}, Cpu{.leaf7_ebx = kSha}}) {
    snapshot::Machine machine = Cpu().Saved();
    *machine.add_vcpus() = odd.Saved().vcpus(0);
    *machine.add_vcpus() = Cpu().Saved().vcpus(0);
    EXPECT_FALSE(LoadOn(Cpu().AsNode(), machine));
  }
}

TEST(Gate, NamesWhatIsInTheLaterLeavesAndInArchCapabilities) {
  const Cpu poor{.leaf7_edx = kArchCapabilities};
  const Cpu rich{.leaf7_edx = kArchCapabilities,
                 .leaf7_1_edx = kAvxVnniInt8,
                 .leaf7_2_edx = kBhiControl,
                 .extended7_edx = kInvariantTsc,
                 .extended21_eax = kAutoIbrs,
                 .arch_capabilities = kNoMeltdown | uint64_t{1} << 62};
  Must(LoadOn(rich, poor));
  EXPECT_THAT(
      ErrorOf(LoadOn(poor, rich)),
      HasSubstr("lacks avx_vnni_int8, bhi_ctrl, invariant_tsc, autoibrs, rdcl_no, its_no;"));
  // A guest that isn't told of the MSR has never read it.
  Must(LoadOn(Cpu(), {.arch_capabilities = kNoMeltdown}));
}

TEST(Gate, RefusesATscRateThatTheNodeCannotGive) {
  Must(LoadOn(Cpu(), {.khz = 2'000'400}));
  for (const uint32_t khz : {1'800'000, 2'200'000}) {
    EXPECT_THAT(ErrorOf(LoadOn(Cpu(), {.khz = khz})),
                AllOf(HasSubstr(Cat("TSC scaling from its 2000000 kHz to the guest's ", khz)),
                      Not(HasSubstr("baseline"))));
    Processor scaling = Cpu().AsNode();
    scaling.clear_least_tsc_khz();
    scaling.set_most_tsc_khz(UINT32_MAX);
    Must(LoadOn(scaling, Cpu{.khz = khz}.Saved()));
  }
}

TEST(Gate, LoadsAReleasedSnapshotWhereverItRan) {
  Must(LoadReleasedOn({.leaf7_edx = kArchCapabilities}, {.leaf7_edx = kArchCapabilities,
                                                         .leaf7_1_edx = kAvxVnniInt8,
                                                         .leaf7_2_edx = kBhiControl,
                                                         .extended7_edx = kInvariantTsc,
                                                         .extended21_eax = kAutoIbrs,
                                                         .arch_capabilities = kNoMeltdown,
                                                         .khz = 2'200'000}));
}

TEST(Gate, NamesWhyAReleasedSnapshotNeverRanSomewhere) {
  const auto refusal = [](const Cpu& saver) { return ErrorOf(LoadReleasedOn(Cpu(), saver)); };
  EXPECT_THAT(refusal({.leaf7_ebx = kSha}), HasSubstr("lacks sha_ni;"));
  EXPECT_THAT(refusal({.extended21_eax = kAutoIbrs, .efer = 1 << 21}), HasSubstr("autoibrs;"));
  EXPECT_THAT(refusal({.leaf7_2_edx = kBhiControl, .speculation_control = 1 << 10}),
              HasSubstr("lacks bhi_ctrl;"));
  EXPECT_THAT(refusal({.khz = 1'800'000}), HasSubstr("TSC scaling"));
}

TEST(Baseline, LetsAPoorerNodeLoadIt) {
  const Cpu rich{.leaf7_ebx = kAvx2 | kErms | kAvx512 | kSha,
                 .leaf7_edx = kFsrm,
                 .leaf7_1_edx = kAvxVnniInt8,
                 .leaf7_2_edx = kBhiControl};
  Must(LoadOn({.leaf7_ebx = kAvx2}, rich, 3));
  EXPECT_FALSE(LoadOn(Cpu(), rich, 3));
  Must(LoadOn(Cpu(), rich, 2));
}

TEST(Baseline, LetsMilanOrRomeLoadWhatGenoaBooted) {
  const Cpu rome{.vendor = "AuthenticAMD", .leaf7_ebx = kAvx2, .extended8_ebx = kAmdControls};
  Cpu genoa = rome;
  genoa.leaf1_ecx = kPcid;
  genoa.leaf7_ebx |= kErms | kInvpcid;
  genoa.extended21_eax = kAutoIbrs;
  EXPECT_THAT(ErrorOf(LoadOn(rome, genoa)), HasSubstr("autoibrs"));
  Must(LoadOn(rome, genoa, 3));
  EXPECT_EQ(ProcessorOf(genoa.Saved(3)).features(cpu::kExtended8Ebx), kAmdControls);
}

TEST(Baseline, KeepsWhatMakesSystemCallsFast) {
  const Cpu modern{.leaf1_ecx = kPcid,
                   .leaf7_ebx = kErms | kInvpcid,
                   .leaf7_edx = kFsrm | kArchCapabilities,
                   .arch_capabilities = kNoMeltdown | kEnhancedIbrs | kNoMds | kNoBhi};
  for (const uint32_t level : {3, 4}) {
    const Processor seen = ProcessorOf(modern.Saved(level));
    EXPECT_EQ(seen.features(cpu::kLeaf1Ecx), modern.leaf1_ecx);
    EXPECT_EQ(seen.features(cpu::kLeaf7Ebx), modern.leaf7_ebx);
    EXPECT_EQ(seen.features(cpu::kLeaf7Edx), modern.leaf7_edx);
    EXPECT_EQ(seen.features(cpu::kArchCapabilitiesLow), kNoMeltdown | kEnhancedIbrs | kNoMds);
  }
  // The lowest is for sharing with CPUs that have Meltdown, so it keeps only what softens that.
  const Cpu westmere{.leaf1_ecx = kPcid, .leaf7_edx = kArchCapabilities};
  EXPECT_EQ(ProcessorOf(modern.Saved(2)).features(cpu::kLeaf1Ecx), kPcid);
  Must(LoadOn(westmere, modern, 2));
}

TEST(NodeCheck, NamesEachMissingCapabilityWithItsRemedy) {
  const auto without = [](const std::set<int>& missing) {
    return CheckCapabilities([&](int number) { return !missing.contains(number); }, "5.15.0");
  };
  Must(without({KVM_CAP_TSC_CONTROL}));
  EXPECT_EQ(ErrorOf(without({KVM_CAP_XSAVE2, KVM_CAP_VCPU_ATTRIBUTES})),
            "its KVM, in Linux 5.15.0, lacks KVM_CAP_XSAVE2, KVM_CAP_VCPU_ATTRIBUTES; use Linux "
            "5.17 or later");
  EXPECT_THAT(ErrorOf(without({KVM_CAP_XCRS, KVM_CAP_IRQCHIP})),
              AllOf(HasSubstr("KVM_CAP_XCRS; use a CPU with xsave"), HasSubstr("KVM_CAP_IRQCHIP")));
}

}  // namespace
}  // namespace ramet::husk
