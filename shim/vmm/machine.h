// One virtual machine: dormant at first, then booted or restored, and captured any number of times.
#pragma once

#include <atomic>

#include "proto/vmm.pb.h"
#include "shim/store/escrow.h"
#include "shim/store/layer_table.h"
#include "shim/vmm/board.h"
#include "shim/vmm/kvm/processors.h"

namespace ramet::vmm {

// Lasts as long as the process. Boot, Restore, Capture and Grow are for one thread at a time.
class Machine : private Bus {
 public:
  // Does all that doesn't depend on the guest. It needs nothing else from the host.
  static Result<std::unique_ptr<Machine>> Create(Vm vm, MemoryHost host, Fd tap);

  // One of these, once. Restore returns when the guest's clocks started.
  Result<> Boot(const vmm::Boot& request, std::vector<Fd>& fds);
  Result<int64_t> Restore(const vmm::Restore& request, std::vector<Fd>& fds);

  Regulator& regulator() const { return *regulator_; }
  // Null while dormant.
  Board* board() const { return board_.get(); }
  // Readable once the guest has stopped for good.
  int halted_fd() const { return halted_.get(); }
  const Fd& escrow_box() const { return escrow_.box(); }

  // The layers that `reply` names are in `layers`, which was made for its snapshot. If the request
  // asks for that, `hold` runs with the guest still paused, and returns whether it is to go on.
  Result<> Capture(const vmm::Capture& request, std::vector<Fd>& fds, Reply& reply,
                   store::LayerWriter& layers, const std::function<bool()>& hold);
  Result<> Grow(const vmm::Grow& request);
  Result<Usage> Inspect() const;
  // Stops the guest, and returns when no other VM depends on this process.
  void Stop();

 private:
  Machine(Vm vm, MemoryHost host, Board::Wire wire, Fd halted, std::unique_ptr<Regulator> regulator,
          store::Escrow escrow);

  // Returns the memory that the snapshot's patch has written.
  Result<std::vector<Range>> Assemble(const snapshot::Snapshot& snapshot,
                                      std::vector<store::Top> tops, std::vector<Fd>& fds);
  GuestView view() const;
  void DepositDisks();
  void CollapseRemnants();
  // While the vCPUs are paused. Returns whether it collapsed any.
  bool Collapse(std::span<const Range> huge_pages);
  // Pauses it with no request deferred, since a VMM that restores it wouldn't look for one.
  Result<> Quiesce();
  // Puts the guest's stall, if it has one, in front of an error that it will have caused.
  Result<> ExplainStall(Result<> result) const;
  Result<> CaptureFrozen(GuestMemory::Supplies& supplies, std::vector<store::Top> tops,
                         Reply& reply, store::LayerWriter& layers);

  void Mmio(uint64_t address, std::span<uint8_t> data, bool write) override;
  void Port(uint16_t port, std::span<uint8_t> data, bool write) override;
  // Collapses the memory that this vCPU is overwriting, so that the writer is the one who waits.
  bool Tick() override;
  bool MustWait() override { return regulator_->MustWaitForMemory(); }
  void Halt(const std::string& reason) override;

  Vm vm_;
  MemoryHost host_;
  Board::Wire wire_;
  const Fd halted_;
  const std::unique_ptr<Regulator> regulator_;
  const store::Escrow escrow_;
  Processors processors_;
  std::unique_ptr<GuestMemory> memory_;
  // As a snapshot has them.
  std::vector<uint64_t> added_bytes_;
  std::deque<store::Disk> disks_;
  std::unique_ptr<Board> board_;
  std::atomic<uint64_t> captures_ = 0;
  // Held by whichever thread may pause the vCPUs.
  std::mutex control_;
};

}  // namespace ramet::vmm
