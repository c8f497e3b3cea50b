#include "shim/husk/kvm/capabilities.h"

#include <fcntl.h>
#include <sys/utsname.h>

#include <map>

#include "shim/vmm/kvm/ioctl.h"

namespace ramet::husk {
namespace {

constexpr std::string_view kNewerKernel = "use Linux 5.17 or later";
constexpr std::string_view kXsave =
    "use a CPU with xsave, and see that neither the kernel's noxsave nor a hypervisor hides it";
constexpr std::string_view kStockKvm = "use kvm_intel or kvm_amd as Linux ships them";

struct Capability {
  int number;
  const char* name;
  std::string_view remedy = kStockKvm;
};

#define CAPABILITY(name) KVM_CAP_##name, "KVM_CAP_" #name
constexpr Capability kNeeded[] = {
    {CAPABILITY(XSAVE2), kNewerKernel},
    // For the TSC's offset.
    {CAPABILITY(VCPU_ATTRIBUTES), kNewerKernel},
    {CAPABILITY(XCRS), kXsave},
    {CAPABILITY(ADJUST_CLOCK)},
    {CAPABILITY(DEBUGREGS)},
    {CAPABILITY(EXT_CPUID)},
    {CAPABILITY(GET_MSR_FEATURES)},
    {CAPABILITY(GET_TSC_KHZ)},
    {CAPABILITY(IMMEDIATE_EXIT)},
    {CAPABILITY(IOEVENTFD)},
    {CAPABILITY(IRQCHIP)},
    {CAPABILITY(MP_STATE)},
    {CAPABILITY(SET_TSS_ADDR)},
    {CAPABILITY(TSC_DEADLINE_TIMER)},
    {CAPABILITY(USER_MEMORY)},
    {CAPABILITY(VCPU_EVENTS)},
};
#undef CAPABILITY

}  // namespace

Result<Fd> OpenCapableKvm() {
  Result<Fd> kvm = Open("/dev/kvm", O_RDWR);
  if (!kvm) {
    return Fail("it has no KVM (", kvm.error().message, "); use a machine with virtualization ",
                "turned on, and load kvm_intel or kvm_amd");
  }
  utsname system{};
  uname(&system);
  const auto has = [&](int capability) {
    return ioctl(kvm->get(), KVM_CHECK_EXTENSION, static_cast<long>(capability)) > 0;
  };
  TRY(CheckCapabilities(has, system.release));
  return kvm;
}

Result<> CheckCapabilities(const std::function<bool(int)>& has, std::string_view release) {
  std::map<std::string_view, std::string> missing_by_remedy;
  for (const Capability& capability : kNeeded) {
    if (has(capability.number)) continue;
    std::string& names = missing_by_remedy[capability.remedy];
    names += Cat(names.empty() ? "" : ", ", capability.name);
  }
  std::string text;
  for (const auto& [remedy, names] : missing_by_remedy) {
    text += Cat(text.empty() ? "" : ". It also lacks ", names, "; ", remedy);
  }
  if (text.empty()) return {};
  return Fail("its KVM, in Linux ", release, ", lacks ", text);
}

}  // namespace ramet::husk
