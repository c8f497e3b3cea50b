// One virtual processor's registers. Nothing here may be called while it runs.
#pragma once

#include <vector>

#include "shim/vmm/kvm/cpuid.h"
#include "shim/vmm/kvm/vm.h"

namespace ramet::vmm {

class Vcpu {
 public:
  static Result<Vcpu> Create(const Vm& vm, uint32_t index);

  const Fd& fd() const { return fd_; }

  // For a first boot, as one of `count`.
  Result<> Configure(const Vm& vm, uint32_t count, uint32_t baseline);
  // Starts at a PVH entry point, in flat 32-bit protected mode.
  Result<> EnterAt(uint64_t entry) const;

  // All but the TSC's skew.
  Result<snapshot::Vcpu> Save() const;
  // In this order, with the TSC set between them.
  Result<> RestoreCpuid(const snapshot::Vcpu& state);
  Result<> Restore(const snapshot::Vcpu& state);

  Result<uint64_t> Tsc() const;
  // What KVM adds to the host's TSC. Unlike a write to the TSC, setting it is exact.
  Result<uint64_t> TscOffset() const;
  Result<> SetTscOffset(uint64_t offset) const;

 private:
  Result<std::vector<kvm_msr_entry>> ReadMsrs(const std::vector<uint32_t>& indexes) const;
  Result<> WriteMsrs(std::vector<kvm_msr_entry> entries) const;

  Fd fd_;
  uint32_t index_ = 0;
  size_t xsave_bytes_ = 0;
  std::string cpuid_;
  // Those that a snapshot holds, in the order in which they are restored.
  std::vector<uint32_t> msrs_;
};

}  // namespace ramet::vmm
