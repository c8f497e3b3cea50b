// The guest's side of a virtio-mmio device, for the unit tests and the fuzzers.
#pragma once

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>

#include <array>

#include "shim/vmm/devices/virtio.h"

namespace ramet::vmm {

// Owns the guest's RAM and the device. The queues' rings take the last 3 KiB of that RAM.
class VirtioDriver {
 public:
  static constexpr uint32_t kMaxQueues = 4;
  static constexpr uint16_t kQueueSize = 8;
  static constexpr uint16_t kNext = 1, kWritable = 2;
  struct Descriptor {
    uint64_t address;
    uint32_t length;
    uint16_t flags = 0;
    uint16_t next = 0;
  };

  VirtioDriver(std::unique_ptr<Device> device, size_t ram_bytes) : ram_(ram_bytes) {
    Plug(std::move(device));
  }
  VirtioDriver(const VirtioDriver&) = delete;
  VirtioDriver& operator=(const VirtioDriver&) = delete;

  // Replaces the device and keeps the RAM, as a restore does.
  void Plug(std::unique_ptr<Device> device) {
    mmio_ =
        std::make_unique<VirtioMmio>(std::move(device), GuestView(ram_), [this] { ++interrupts_; });
  }

  // Negotiates features, sets up the first `queues` queues, and reports DRIVER_OK.
  void Start(uint32_t queues, bool event_index = false, uint32_t features = 0) {
    constexpr uint32_t kEventIndexFeature = 1 << 29;
    offered_ = {};
    Set(VIRTIO_MMIO_DRIVER_FEATURES, features | (event_index ? kEventIndexFeature : 0));
    for (uint32_t queue = 0; queue < queues; ++queue) {
      Set(VIRTIO_MMIO_QUEUE_SEL, queue);
      Set(VIRTIO_MMIO_QUEUE_NUM, kQueueSize);
      Set(VIRTIO_MMIO_QUEUE_DESC_LOW, DescriptorTable(queue));
      Set(VIRTIO_MMIO_QUEUE_AVAIL_LOW, AvailableRing(queue));
      Set(VIRTIO_MMIO_QUEUE_USED_LOW, UsedRing(queue));
      Set(VIRTIO_MMIO_QUEUE_READY, 1);
    }
    Set(VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_DRIVER_OK);
  }

  // Writes one of the transport's registers.
  void Set(uint64_t offset, uint32_t value) {
    mmio_->Access(offset, {reinterpret_cast<uint8_t*>(&value), sizeof value}, true);
  }

  // Writes to RAM. Does nothing if the bytes don't fit there.
  void Poke(uint64_t address, std::string_view bytes) {
    (void)GuestView(ram_).Write(address, bytes);
  }

  template <typename T>
  T& At(uint64_t address) {
    return *reinterpret_cast<T*>(&ram_[address]);
  }

  // Makes a chain available, and notifies the device. The chain starts at descriptor 0, which is
  // what every entry of the available ring names unless the caller has overwritten it.
  void Offer(uint32_t queue, const std::vector<Descriptor>& chain) {
    std::ranges::copy(chain, &At<Descriptor>(DescriptorTable(queue)));
    At<uint16_t>(AvailableRing(queue) + kIndexOffset) = ++offered_[queue];
    Set(VIRTIO_MMIO_QUEUE_NOTIFY, queue);
  }

  // Makes one buffer available at a descriptor of its own, so that several can wait at once.
  void OfferBuffer(uint32_t queue, Descriptor buffer) {
    const uint16_t head = offered_[queue] % kQueueSize;
    At<Descriptor>(DescriptorTable(queue) + head * sizeof buffer) = buffer;
    At<uint16_t>(AvailableRing(queue) + kRingOffset + head * sizeof head) = head;
    Offer(queue, {});
  }

  // The bytes that the device says it wrote to the chain that it returned as that one.
  uint32_t written(uint32_t queue, uint16_t index) {
    return At<uint32_t>(UsedRing(queue) + kRingOffset + index % kQueueSize * size_t{8} + 4);
  }
  // With event indexes: the device is to be notified when the chain of this index is offered.
  uint16_t notify_at(uint32_t queue) {
    return At<uint16_t>(UsedRing(queue) + kRingOffset + kQueueSize * size_t{8});
  }
  // How many chains the device has returned on that queue.
  uint16_t completed(uint32_t queue) { return At<uint16_t>(UsedRing(queue) + kIndexOffset); }
  bool needs_reset() const { return (mmio_->Save().status() & VIRTIO_CONFIG_S_NEEDS_RESET) != 0; }
  int interrupts() const { return interrupts_; }
  std::span<char> ram() { return ram_; }
  VirtioMmio& mmio() { return *mmio_; }

 private:
  // In both rings, the index follows 16 bits of flags.
  static constexpr uint32_t kIndexOffset = 2, kRingOffset = 4;

  uint32_t DescriptorTable(uint32_t queue) const {
    return ram_.size() - size_t{0x400} * (queue + 1);
  }
  uint32_t AvailableRing(uint32_t queue) const { return DescriptorTable(queue) + 0x100; }
  uint32_t UsedRing(uint32_t queue) const { return DescriptorTable(queue) + 0x200; }

  // On the heap, so that ASan sees any access outside it.
  std::vector<char> ram_;
  std::unique_ptr<VirtioMmio> mmio_;
  std::array<uint16_t, kMaxQueues> offered_{};
  int interrupts_ = 0;
};

}  // namespace ramet::vmm
