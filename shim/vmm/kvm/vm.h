// A KVM virtual machine: its memory slots, interrupt controllers and clock.
#pragma once

#include "lib/base/fd.h"
#include "proto/snapshot.pb.h"
#include "shim/vmm/guest_view.h"

namespace ramet::vmm {

class Vm {
 public:
  // It has an in-kernel irqchip and no PIT; guests run on kvmclock and the local APIC's timer.
  static Result<Vm> Create();

  const Fd& system() const { return system_; }
  const Fd& fd() const { return fd_; }

  // An eventfd that KVM signals, without leaving the kernel, when the guest writes that value
  // there.
  Result<Fd> MakeDoorbell(uint64_t address, uint32_t value) const;
  Result<> AddMemory(uint64_t address, std::span<char> ram);
  // An edge. It is in the interrupt controllers' state when this returns. Thread-safe.
  void Interrupt(uint32_t line) const;

  Result<> Save(snapshot::Machine& state) const;
  Result<> Restore(const snapshot::Machine& state) const;

 private:
  Fd system_;
  Fd fd_;
  uint32_t slots_ = 0;
};

}  // namespace ramet::vmm
