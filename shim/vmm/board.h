// A machine's devices, at their addresses and interrupt lines.
#pragma once

#include <sys/epoll.h>

#include <deque>

#include "shim/store/disk.h"
#include "shim/vmm/devices/balloon.h"
#include "shim/vmm/devices/serial.h"
#include "shim/vmm/devices/vsock.h"
#include "shim/vmm/kvm/vm.h"
#include "shim/vmm/limits/regulator.h"
#include "shim/vmm/memory/guest_memory.h"

namespace ramet::vmm {

// Requests are served on the thread of the vCPU that made them, so no other thread is woken, unless
// the regulator defers them. Packets are the exception: the guest rings a doorbell for the host's
// thread, and goes on adding to the queue. Thread-safe.
class Board {
 public:
  // Keeps every device still.
  using Hold = std::vector<std::unique_lock<std::mutex>>;

  // The network device's ends on the host, which are made ahead of need.
  struct Wire {
    static Result<Wire> Create(const Vm& vm, Fd tap);

    Fd tap;
    Fd doorbell;
  };

  static Result<std::unique_ptr<Board>> Create(const Vm& vm, GuestMemory& memory,
                                               const GuestView& view, Wire wire,
                                               std::deque<store::Disk>& disks,
                                               Regulator& regulator);

  void Mmio(uint64_t address, std::span<uint8_t> data, bool write);
  void Port(uint16_t port, std::span<uint8_t> data, bool write);

  // Serves packets, bytes for vsock connections and deferred requests, until one of the descriptors
  // that YieldTo was given is readable.
  void ServeHost();
  Result<> YieldTo(int fd) { return Watch(fd, EPOLLIN, this); }
  // Tries every deferred request again.
  void ServeDeferred();
  void ConnectToAgent(Fd socket);

  // Has VMGenID tell the guest that it is a new machine.
  Result<> NewGeneration();
  // Tells the guest of each range of added memory, and of its disks' sizes.
  void AnnounceGrowth(const GuestView& view, std::span<const uint64_t> added_bytes);
  // Asks the running guest which they are, and stops waiting at the deadline.
  void DiscardFreePages(Deadline deadline);
  Hold HoldStill();
  void Save(const Hold& hold, snapshot::Machine& state);
  Result<> Restore(const snapshot::Machine& state);

 private:
  Board(const Vm& vm, GuestView memory, Regulator& regulator);
  Result<> Watch(int fd, uint32_t events, void* owner) const;
  Result<> Plug(std::unique_ptr<Device> device);

  const Vm& vm_;
  const GuestView memory_;
  Regulator& regulator_;
  Fd epoll_;
  Fd doorbell_;
  Serial serial_;
  std::deque<VirtioMmio> slots_;
  Vsock* vsock_ = nullptr;
  Balloon* balloon_ = nullptr;
};

}  // namespace ramet::vmm
