#include "shim/vmm/kvm/vm.h"

#include <fcntl.h>
#include <sys/eventfd.h>

#include "shim/vmm/kvm/ioctl.h"

namespace ramet::vmm {

Result<Vm> Vm::Create() {
  Vm vm;
  vm.system_ = TRY(Open("/dev/kvm", O_RDWR));
  vm.fd_ = Fd(TRY(Ioctl(vm.system_, KVM(CREATE_VM))));
  TRY(Ioctl(vm.fd_, KVM(SET_TSS_ADDR), kTssAddress));
  TRY(Ioctl(vm.fd_, KVM(CREATE_IRQCHIP)));
  return vm;
}

Result<> Vm::AddMemory(uint64_t address, std::span<char> ram) {
  if (ram.empty()) return {};
  const kvm_userspace_memory_region region{
      .slot = slots_,
      .guest_phys_addr = address,
      .memory_size = ram.size(),
      .userspace_addr = reinterpret_cast<uintptr_t>(ram.data())};
  TRY(Ioctl(fd_, KVM(SET_USER_MEMORY_REGION), &region));
  ++slots_;
  return {};
}

Result<Fd> Vm::MakeDoorbell(uint64_t address, uint32_t value) const {
  Fd bell = TRY(Own(eventfd(0, EFD_CLOEXEC), "make an eventfd"));
  const kvm_ioeventfd request{.datamatch = value,
                              .addr = address,
                              .len = sizeof value,
                              .fd = bell.get(),
                              .flags = KVM_IOEVENTFD_FLAG_DATAMATCH};
  TRY(Ioctl(fd_, KVM(IOEVENTFD), &request));
  return bell;
}

void Vm::Interrupt(uint32_t line) const {
  // An irqfd would inject from a kernel work queue, which a capture could overtake.
  for (const uint32_t level : {1, 0}) {
    const kvm_irq_level request{.irq = line, .level = level};
    (void)Ioctl(fd_, KVM(IRQ_LINE), &request);
  }
}

Result<> Vm::Save(snapshot::Machine& state) const {
  for (const uint32_t id : {KVM_IRQCHIP_PIC_MASTER, KVM_IRQCHIP_PIC_SLAVE, KVM_IRQCHIP_IOAPIC}) {
    kvm_irqchip chip{.chip_id = id};
    TRY(Ioctl(fd_, KVM(GET_IRQCHIP), &chip));
    state.add_irqchips(std::string(BytesOf(chip)));
  }
  kvm_clock_data clock{};
  TRY(Ioctl(fd_, KVM(GET_CLOCK), &clock));
  state.set_clock_ns(clock.clock);
  return {};
}

Result<> Vm::Restore(const snapshot::Machine& state) const {
  for (const std::string& chip : state.irqchips()) TRY(SetBytes(fd_, KVM(SET_IRQCHIP), chip));
  // With no flags, the guest's monotonic time goes on from where it stopped.
  const kvm_clock_data clock{.clock = state.clock_ns()};
  TRY(Ioctl(fd_, KVM(SET_CLOCK), &clock));
  return {};
}

}  // namespace ramet::vmm
