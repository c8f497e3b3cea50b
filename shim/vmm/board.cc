#include "shim/vmm/board.h"

#include <linux/virtio_mmio.h>

#include <array>

#include "lib/base/random.h"
#include "proto/agent.pb.h"
#include "shim/vmm/devices/block.h"
#include "shim/vmm/devices/net.h"
#include "shim/vmm/devices/rng.h"
#include "shim/vmm/log.h"

namespace ramet::vmm {

Board::Board(const Vm& vm, GuestView memory, Regulator& regulator)
    : vm_(vm),
      memory_(memory),
      regulator_(regulator),
      serial_(Log, [&vm] { vm.Interrupt(kSerialIrq); }) {}

Result<Board::Wire> Board::Wire::Create(const Vm& vm, Fd tap) {
  TRY(Net::OffloadTap(tap));
  const uint64_t notify = kVirtioAddress + kNetSlot * kVirtioStride + VIRTIO_MMIO_QUEUE_NOTIFY;
  Fd doorbell = TRY(vm.MakeDoorbell(notify, Net::kSendQueue));
  return Wire{std::move(tap), std::move(doorbell)};
}

Result<std::unique_ptr<Board>> Board::Create(const Vm& vm, GuestMemory& memory,
                                             const GuestView& view, Wire wire,
                                             std::deque<store::Disk>& disks, Regulator& regulator) {
  if (disks.size() > kMaxDisks) return Fail("a VM has at most ", kMaxDisks, " disks");
  std::unique_ptr<Board> board(new Board(vm, view, regulator));
  board->epoll_ = TRY(Own(epoll_create1(EPOLL_CLOEXEC), "make an epoll"));
  TRY(board->Watch(regulator.timer_fd(), EPOLLIN | EPOLLET, &regulator));

  std::unique_ptr<Vsock> vsock = TRY(Vsock::Create());
  board->vsock_ = vsock.get();
  TRY(board->Plug(std::move(vsock)));
  TRY(board->Plug(std::make_unique<Rng>()));
  TRY(board->Plug(std::make_unique<Net>(std::move(wire.tap), regulator)));
  board->doorbell_ = std::move(wire.doorbell);
  TRY(board->Watch(board->doorbell_.get(), EPOLLIN | EPOLLET, &board->slots_[kNetSlot]));
  auto balloon = std::make_unique<Balloon>([&memory](std::span<char> pages) {
    const uint64_t start = pages.data() - memory.bytes().data();
    memory.Discard({start, start + pages.size()});
  });
  board->balloon_ = balloon.get();
  TRY(board->Plug(std::move(balloon)));
  for (store::Disk& disk : disks) TRY(board->Plug(std::make_unique<Block>(disk, regulator)));
  return board;
}

Result<> Board::Plug(std::unique_ptr<Device> device) {
  const auto line = static_cast<uint32_t>(kFirstVirtioIrq + slots_.size());
  VirtioMmio& slot =
      slots_.emplace_back(std::move(device), memory_, [this, line] { vm_.Interrupt(line); });
  return slot.wake_fd() < 0 ? Result<>() : Watch(slot.wake_fd(), EPOLLIN | EPOLLET, &slot);
}

Result<> Board::Watch(int fd, uint32_t events, void* owner) const {
  epoll_event event{events, {.ptr = owner}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) < 0) return Errno("watch a device");
  return {};
}

void Board::Mmio(uint64_t address, std::span<uint8_t> data, bool write) {
  const uint64_t slot = (address - kVirtioAddress) / kVirtioStride;
  if (slot < slots_.size()) return slots_[slot].Access(address % kVirtioStride, data, write);
  if (write) return;
  // An empty slot has a transport's magic number and version, and device ID 0.
  std::ranges::fill(data, 0);
  if (address % kVirtioStride <= 4) slots_[0].Access(address % kVirtioStride, data, false);
}

void Board::Port(uint16_t port, std::span<uint8_t> data, bool write) {
  const auto offset = static_cast<uint16_t>(port - kSerialPort);
  if (offset >= Serial::kPorts) {
    if (!write) std::ranges::fill(data, 0xff);
  } else if (write) {
    serial_.Write(offset, data[0]);
  } else {
    std::ranges::fill(data, serial_.Read(offset));
  }
}

void Board::ServeHost() {
  for (bool yields = false; !yields;) {
    std::array<epoll_event, 8> events;
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(), -1);
    for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
      if (event.data.ptr == this) {
        yields = true;
      } else if (event.data.ptr == &regulator_) {
        regulator_.TimerExpired();
        ServeDeferred();
      } else {
        static_cast<VirtioMmio*>(event.data.ptr)->Kick();
      }
    }
  }
}

void Board::ServeDeferred() {
  for (VirtioMmio& slot : slots_) slot.Kick();
}

void Board::ConnectToAgent(Fd socket) {
  slots_[0].Kick([&] { vsock_->Connect(std::move(socket), agent::PORT); });
}

Result<> Board::NewGeneration() {
  TRY(memory_.Write(kGenerationIdAddress, TRY(RandomBytes(16))));
  vm_.Interrupt(kGenerationIrq);
  return {};
}

void Board::AnnounceGrowth(const GuestView& view, std::span<const uint64_t> added_bytes) {
  for (VirtioMmio& slot : slots_) slot.SetMemory(view);
  if (slots_.size() > kFirstDiskSlot) slots_[kFirstDiskSlot].Reconfigure();
  std::string table;
  for (uint64_t address = view.added_address(); const uint64_t bytes : added_bytes) {
    table += Cat(BytesOf(std::exchange(address, address + bytes)), BytesOf(bytes));
  }
  (void)memory_.Write(kAddedMemoryAddress, table);
  vm_.Interrupt(kAddedMemoryIrq);
}

void Board::DiscardFreePages(Deadline deadline) {
  std::future<void> hinted;
  slots_[kBalloonSlot].Reconfigure([&] { hinted = balloon_->AskForHints(); });
  hinted.wait_until(deadline);
  slots_[kBalloonSlot].Reconfigure([&] { balloon_->EndHints(); });
}

Board::Hold Board::HoldStill() {
  Hold hold;
  for (VirtioMmio& slot : slots_) hold.push_back(slot.Hold());
  return hold;
}

void Board::Save(const Hold& /*hold*/, snapshot::Machine& state) {
  *state.mutable_serial() = serial_.Save();
  for (const VirtioMmio& slot : slots_) *state.add_devices() = slot.Save();
}

Result<> Board::Restore(const snapshot::Machine& state) {
  if (std::cmp_not_equal(state.devices_size(), slots_.size())) {
    return Fail("the snapshot has ", state.devices_size(), " devices, not ", slots_.size());
  }
  serial_.Restore(state.serial());
  // No queue needs a kick: every queue is served before a capture, and a notification that the
  // guest has yet to send will still be sent.
  for (int i = 0; VirtioMmio & slot : slots_) TRY(slot.Restore(state.devices(i++)));
  return {};
}

}  // namespace ramet::vmm
