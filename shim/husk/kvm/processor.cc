#include "shim/husk/kvm/processor.h"

#include <mutex>
#include <optional>

#include "lib/base/file.h"
#include "shim/husk/kvm/capabilities.h"
#include "shim/vmm/kvm/cpu_features.h"
#include "shim/vmm/kvm/ioctl.h"

namespace ramet::husk {
namespace {

using vmm::Ioctl;

constexpr uint32_t kSpeculationControlMsr = 0x48;

// A feature, and the bits of a register by which a guest's kernel turns it on.
struct Switch {
  cpu::Word word;
  int bit;
  uint64_t efer = 0;
  uint64_t speculation_control = 0;
};

constexpr Switch kSwitches[] = {
    {cpu::kExtended21Eax, 8, /*efer=*/1 << 21},  // autoibrs
    {cpu::kLeaf7Sub2Edx, 2, 0, 3 << 5},          // rrsba_ctrl
    {cpu::kLeaf7Sub2Edx, 4, 0, 1 << 10},         // bhi_ctrl
};

uint64_t MsrOf(const snapshot::Vcpu& vcpu, uint32_t index) {
  uint64_t value = 0;
  for (const kvm_msr_entry& msr : vmm::UnpackEntries<kvm_msr_entry>(vcpu.msr_entries())) {
    if (msr.index == index) value |= msr.data;
  }
  return value;
}

bool IsOn(const Switch& feature, const snapshot::Vcpu& vcpu) {
  const auto special = vmm::UnpackEntries<kvm_sregs>(vcpu.sregs());
  return (!special.empty() && (special.front().efer & feature.efer) != 0) ||
         (MsrOf(vcpu, kSpeculationControlMsr) & feature.speculation_control) != 0;
}

// Adds to what it has.
void AddFeatures(Processor& processor, const vmm::Cpuid& cpuid, uint64_t arch_capabilities) {
  const std::string vendor = vmm::VendorOf(cpuid);
  const bool differs = !processor.vendor().empty() && processor.vendor() != vendor;
  processor.set_vendor(differs ? "several" : vendor);
  processor.mutable_features()->Resize(cpu::kWords, 0);
  for (int word = 0; const uint32_t bits : vmm::FeaturesOf(cpuid, arch_capabilities)) {
    (*processor.mutable_features())[word++] |= bits;
  }
}

// Without scaling KVM takes rates within its tolerance for the host's own. It refuses a lower one,
// and fakes a higher one by making the guest's TSC jump.
Result<> AddTscRates(Processor& processor, const Fd& kvm) {
  const Fd vm(TRY(Ioctl(kvm, KVM(CREATE_VM))));
  const Fd vcpu(TRY(Ioctl(vm, KVM(CREATE_VCPU))));
  const uint64_t khz = TRY(Ioctl(vcpu, KVM(GET_TSC_KHZ)));
  processor.set_tsc_khz(khz);
  if (TRY(Ioctl(kvm, KVM(CHECK_EXTENSION), uint64_t{KVM_CAP_TSC_CONTROL})) > 0) {
    processor.set_most_tsc_khz(UINT32_MAX);
    return {};
  }
  constexpr uint64_t kMillion = 1'000'000, kDefaultTolerance = 250;
  const Result<std::string> text = ReadFile("/sys/module/kvm/parameters/tsc_tolerance_ppm");
  const uint64_t ppm = text
                           ? std::min<uint64_t>(std::strtoull(text->c_str(), nullptr, 10), kMillion)
                           : kDefaultTolerance;
  processor.set_least_tsc_khz(khz * (kMillion - ppm) / kMillion);
  processor.set_most_tsc_khz(khz * (kMillion + ppm) / kMillion);
  return {};
}

Result<Processor> Probe() {
  const Fd kvm = TRY(OpenCapableKvm());
  // It stays zero if KVM doesn't have it.
  std::vector<kvm_msr_entry> msrs = {{.index = vmm::kArchCapabilitiesMsr}};
  TRY(vmm::ListIoctl(kvm, KVM(GET_MSRS), msrs));
  Processor processor;
  AddFeatures(processor, vmm::MakeCpuid(TRY(vmm::SupportedCpuid(kvm)), 0, 1), msrs.front().data);
  TRY(AddTscRates(processor, kvm));
  return processor;
}

}  // namespace

Result<Processor> NodeProcessor() {
  static std::mutex mutex;
  static std::optional<Processor> known;
  const std::scoped_lock lock(mutex);
  if (!known) known = TRY(Probe());
  return *known;
}

Processor ProcessorOf(const snapshot::Machine& machine) {
  Processor processor;
  processor.set_tsc_khz(machine.tsc_khz());
  for (const snapshot::Vcpu& vcpu : machine.vcpus()) {
    AddFeatures(processor, vmm::UnpackEntries<kvm_cpuid_entry2>(vcpu.cpuid_entries()),
                MsrOf(vcpu, vmm::kArchCapabilitiesMsr));
  }
  return processor;
}

Processor LeastProcessorOf(const snapshot::Machine& machine) {
  Processor processor = ProcessorOf(machine);
  auto& words = *processor.mutable_features();
  words.Resize(cpu::kFirstLaterWord, 0);
  words.Resize(cpu::kWords, 0);
  for (const snapshot::Vcpu& vcpu : machine.vcpus()) {
    for (const Switch& feature : kSwitches) {
      if (IsOn(feature, vcpu)) words[feature.word] |= uint32_t{1} << feature.bit;
    }
  }
  return processor;
}

}  // namespace ramet::husk
