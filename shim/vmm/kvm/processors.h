// A VM's vCPUs and the threads that run them.
#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "shim/vmm/kvm/vcpu.h"
#include "shim/vmm/memory/mapping.h"

namespace ramet::vmm {

// What the vCPUs' threads call.
class Bus {
 public:
  virtual ~Bus() = default;
  virtual void Mmio(uint64_t address, std::span<uint8_t> data, bool write) = 0;
  virtual void Port(uint16_t port, std::span<uint8_t> data, bool write) = 0;
  // After every few milliseconds of a vCPU's processor time, so an idle guest costs nothing.
  // Returns whether the next is to come sooner than that.
  virtual bool Tick() = 0;
  // Whether the vCPU is to stay out of the guest for now. It is asked after each tick.
  virtual bool MustWait() = 0;
  // The machine can't go on.
  virtual void Halt(const std::string& reason) = 0;
};

// They begin paused. The threads last as long as the process. For one controlling thread at a time.
class Processors {
 public:
  Processors(const Vm& vm, Bus& bus) : vm_(vm), bus_(bus) {}

  // Adds vCPUs until there are `count`.
  Result<> Grow(uint32_t count);
  Result<> Boot(uint32_t count, uint32_t baseline, uint64_t entry);
  Result<> Restore(const snapshot::Machine& state);
  // After Restore. Has KVM map these ranges of RAM now, if it can, to spare the guest the exits.
  void Prefault(const GuestView& memory, const std::vector<Range>& ranges) const;
  Result<> Save(snapshot::Machine& state) const;

  // Returns once every vCPU is out of the guest with no device access half done.
  Result<> Pause(Deadline deadline);
  void Resume();
  // For a vCPU's thread, as the controlling one. Runs `work` while the others are paused, unless
  // they are slow to stop.
  void RunAlone(const std::function<void()>& work);

 private:
  struct Processor {
    Vcpu vcpu;
    Mapping shared;
    pthread_t thread{};
    kvm_run& run() const { return *reinterpret_cast<kvm_run*>(shared.data()); }
  };

  void Loop(const Processor& processor);
  // Returns only with an error.
  Result<> Run(const Processor& processor);
  // Between two runs: returns when the machine is neither paused nor made to wait.
  void AwaitTurn(const Processor& processor);
  Result<> Dispatch(kvm_run& run);
  Result<> RestoreTsc(const snapshot::Machine& state);

  const Vm& vm_;
  Bus& bus_;
  std::list<Processor> processors_;

  std::mutex mutex_;  // Guards the next two, and the clearing of each immediate_exit.
  bool paused_ = true;
  size_t parked_ = 0;
  std::condition_variable changed_;
};

}  // namespace ramet::vmm
