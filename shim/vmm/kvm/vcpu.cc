#include "shim/vmm/kvm/vcpu.h"

#include <asm/kvm_para.h>

#include <algorithm>

#include "shim/vmm/kvm/cpu_features.h"
#include "shim/vmm/kvm/ioctl.h"

namespace ramet::vmm {
namespace {

constexpr uint32_t kTscMsr = 0x10;
constexpr uint32_t kMiscEnableMsr = 0x1a0;
constexpr uint32_t kMtrrDefaultMsr = 0x2ff;
constexpr uint32_t kPerfCapabilitiesMsr = 0x345;
constexpr uint32_t kTscDeadlineMsr = 0x6e0;

// Every MSR that may hold guest state, with those that depend on others last.
Result<std::vector<uint32_t>> CandidateMsrs(const Vm& vm) {
  std::vector<uint32_t> msrs(1024);
  TRY(ListIoctl(vm.system(), KVM(GET_MSR_INDEX_LIST), msrs));
  std::erase_if(msrs, [](uint32_t msr) {
    const bool vmx = msr >= 0x480 && msr <= 0x491;
    const bool hyper_v = msr >> 16 == 0x4000;
    const bool alias = msr == MSR_KVM_WALL_CLOCK || msr == MSR_KVM_SYSTEM_TIME;
    const bool last = msr == MSR_KVM_ASYNC_PF_EN || msr == kTscDeadlineMsr;
    return vmx || hyper_v || alias || last || msr == kTscMsr;
  });
  // KVM doesn't list the MTRRs.
  for (uint32_t msr = 0x200; msr <= 0x20f; ++msr) msrs.push_back(msr);
  for (uint32_t msr = 0x268; msr <= 0x26f; ++msr) msrs.push_back(msr);
  msrs.insert(msrs.end(), {0x250, 0x258, 0x259, kMtrrDefaultMsr});
  msrs.insert(msrs.end(), {MSR_KVM_ASYNC_PF_EN, kTscDeadlineMsr});
  return msrs;
}

// KVM fills these with facts about the host, even for a guest that is told of neither.
bool IsHidden(uint32_t msr, const std::string& cpuid) {
  return msr == kPerfCapabilitiesMsr ||
         (msr == kArchCapabilitiesMsr &&
          !ShowsArchCapabilities(UnpackEntries<kvm_cpuid_entry2>(cpuid)));
}

kvm_device_attr TscOffsetAttribute(const uint64_t* offset) {
  return {.group = KVM_VCPU_TSC_CTRL,
          .attr = KVM_VCPU_TSC_OFFSET,
          .addr = reinterpret_cast<uintptr_t>(offset)};
}

}  // namespace

Result<Vcpu> Vcpu::Create(const Vm& vm, uint32_t index) {
  Vcpu vcpu;
  vcpu.fd_ = Fd(TRY(Ioctl(vm.fd(), KVM(CREATE_VCPU), uint64_t{index})));
  vcpu.index_ = index;
  vcpu.xsave_bytes_ = TRY(Ioctl(vm.fd(), KVM(CHECK_EXTENSION), uint64_t{KVM_CAP_XSAVE2}));
  return vcpu;
}

Result<> Vcpu::Configure(const Vm& vm, uint32_t count, uint32_t baseline) {
  Cpuid cpuid = MakeCpuid(TRY(SupportedCpuid(vm.system())), index_, count);
  LimitFeatures(cpuid, baseline);
  cpuid_ = PackEntries(cpuid);
  TRY(ListIoctl(fd_, KVM(SET_CPUID2), cpuid));
  if (ShowsArchCapabilities(cpuid)) {
    std::vector<kvm_msr_entry> offered = TRY(ReadMsrs({kArchCapabilitiesMsr}));
    offered.front().data = LimitArchCapabilities(offered.front().data, baseline);
    TRY(WriteMsrs(offered));
  }

  // As firmware would leave them: fast string operations, and all memory write-back.
  const uint64_t misc = TRY(ReadMsrs({kMiscEnableMsr})).front().data;
  TRY(WriteMsrs(
      {{.index = kMiscEnableMsr, .data = misc | 1}, {.index = kMtrrDefaultMsr, .data = 0x806}}));

  // KVM's list is the host's; this processor has those that can be read and written back.
  for (const std::vector<uint32_t> candidates = TRY(CandidateMsrs(vm));
       const uint32_t msr : candidates) {
    if (const auto value = ReadMsrs({msr}); value && WriteMsrs(*value)) msrs_.push_back(msr);
  }
  return {};
}

Result<> Vcpu::EnterAt(uint64_t entry) const {
  kvm_sregs special{};
  TRY(Ioctl(fd_, KVM(GET_SREGS), &special));
  const kvm_segment data{
      .limit = 0xffffffff, .selector = 0x10, .type = 3, .present = 1, .db = 1, .s = 1, .g = 1};
  special.ds = special.es = special.fs = special.gs = special.ss = special.cs = data;
  special.cs.selector = 0x08;
  special.cs.type = 11;
  special.tr = {.limit = 0x67, .selector = 0x18, .type = 11, .present = 1};
  special.cr0 = 0x11;
  special.cr4 = 0;
  TRY(Ioctl(fd_, KVM(SET_SREGS), &special));
  const kvm_regs general{.rbx = kStartInfoAddress, .rip = entry, .rflags = 2};
  TRY(Ioctl(fd_, KVM(SET_REGS), &general));
  return {};
}

Result<snapshot::Vcpu> Vcpu::Save() const {
  snapshot::Vcpu state;
  state.set_cpuid_entries(cpuid_);
  // First, because it takes in pending INIT and SIPI, which change the rest.
  state.set_mp_state(TRY(GetBytes(fd_, KVM(GET_MP_STATE))));
  state.set_regs(TRY(GetBytes(fd_, KVM(GET_REGS))));
  state.set_sregs(TRY(GetBytes(fd_, KVM(GET_SREGS))));
  state.set_xsave(TRY(GetBytes(fd_, KVM(GET_XSAVE2), xsave_bytes_)));
  state.set_xcrs(TRY(GetBytes(fd_, KVM(GET_XCRS))));
  state.set_debugregs(TRY(GetBytes(fd_, KVM(GET_DEBUGREGS))));
  state.set_lapic_state(TRY(GetBytes(fd_, KVM(GET_LAPIC))));
  std::vector<kvm_msr_entry> msrs = TRY(ReadMsrs(msrs_));
  for (kvm_msr_entry& msr : msrs) {
    // A timer that fired after the APIC was read would otherwise be lost; one too many is harmless.
    if (msr.index == kTscDeadlineMsr && msr.data == 0) msr.data = TRY(Tsc());
  }
  state.set_msr_entries(PackEntries(msrs));
  state.set_vcpu_events(TRY(GetBytes(fd_, KVM(GET_VCPU_EVENTS))));
  return state;
}

Result<> Vcpu::RestoreCpuid(const snapshot::Vcpu& state) {
  cpuid_ = state.cpuid_entries();
  Cpuid cpuid = UnpackEntries<kvm_cpuid_entry2>(cpuid_);
  TRY(ListIoctl(fd_, KVM(SET_CPUID2), cpuid));
  return {};
}

Result<> Vcpu::Restore(const snapshot::Vcpu& state) {
  TRY(SetBytes(fd_, KVM(SET_MP_STATE), state.mp_state()));
  TRY(SetBytes(fd_, KVM(SET_REGS), state.regs()));
  TRY(SetBytes(fd_, KVM(SET_SREGS), state.sregs()));
  std::string xsave = state.xsave();
  xsave.resize(std::max(xsave.size(), xsave_bytes_));
  TRY(SetBytes(fd_, KVM(SET_XSAVE), xsave));
  TRY(SetBytes(fd_, KVM(SET_XCRS), state.xcrs()));
  TRY(SetBytes(fd_, KVM(SET_DEBUGREGS), state.debugregs()));
  TRY(SetBytes(fd_, KVM(SET_LAPIC), state.lapic_state()));
  for (auto msrs = UnpackEntries<kvm_msr_entry>(state.msr_entries()); !msrs.empty();) {
    const size_t done = TRY(ListIoctl(fd_, KVM(SET_MSRS), msrs));
    for (const kvm_msr_entry& msr : std::span(msrs).first(done)) msrs_.push_back(msr.index);
    if (done == msrs.size()) break;
    // One that only the saving node has does no harm, if the guest never set it or saw it.
    if (msrs[done].data != 0 && !IsHidden(msrs[done].index, cpuid_))
      return Fail("KVM can't write MSR ", msrs[done].index);
    msrs.erase(msrs.begin(), msrs.begin() + static_cast<ptrdiff_t>(done) + 1);
  }
  return SetBytes(fd_, KVM(SET_VCPU_EVENTS), state.vcpu_events());
}

Result<uint64_t> Vcpu::Tsc() const { return TRY(ReadMsrs({kTscMsr})).front().data; }

Result<uint64_t> Vcpu::TscOffset() const {
  uint64_t offset = 0;
  const kvm_device_attr attribute = TscOffsetAttribute(&offset);
  TRY(Ioctl(fd_, KVM(GET_DEVICE_ATTR), &attribute));
  return offset;
}

Result<> Vcpu::SetTscOffset(uint64_t offset) const {
  const kvm_device_attr attribute = TscOffsetAttribute(&offset);
  TRY(Ioctl(fd_, KVM(SET_DEVICE_ATTR), &attribute));
  return {};
}

Result<std::vector<kvm_msr_entry>> Vcpu::ReadMsrs(const std::vector<uint32_t>& indexes) const {
  std::vector<kvm_msr_entry> entries;
  entries.reserve(indexes.size());
  for (const uint32_t index : indexes) entries.push_back({.index = index});
  const size_t done = TRY(ListIoctl(fd_, KVM(GET_MSRS), entries));
  if (done < indexes.size()) return Fail("KVM can't read MSR ", indexes[done]);
  return entries;
}

Result<> Vcpu::WriteMsrs(std::vector<kvm_msr_entry> entries) const {
  const size_t done = TRY(ListIoctl(fd_, KVM(SET_MSRS), entries));
  if (done < entries.size()) return Fail("KVM can't write MSR ", entries[done].index);
  return {};
}

}  // namespace ramet::vmm
