// A guest's driver that starts out honest, and then does whatever its input says.
#pragma once

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>

#include <array>

#include "shim/vmm/devices/virtio.h"
#include "test/fuzz/fuzz.h"

namespace ramet::vmm {

class Driver {
 public:
  static constexpr uint64_t kRamBytes = 64 << 10;
  static constexpr uint16_t kNext = 1, kWritable = 2;
  struct Descriptor {
    uint64_t address;
    uint32_t length;
    uint16_t flags;
    uint16_t next;
  };

  Driver(std::unique_ptr<Device> device, bool event_index)
      : mmio_(std::move(device), GuestView(ram_), [] {}) {
    Set(VIRTIO_MMIO_DRIVER_FEATURES, event_index ? 1 << 29 : 0);
    for (uint32_t queue = 0; queue < kQueues; ++queue) {
      Set(VIRTIO_MMIO_QUEUE_SEL, queue);
      Set(VIRTIO_MMIO_QUEUE_NUM, kQueueSize);
      Set(VIRTIO_MMIO_QUEUE_DESC_LOW, Rings(queue));
      Set(VIRTIO_MMIO_QUEUE_AVAIL_LOW, Rings(queue) + 0x100);
      Set(VIRTIO_MMIO_QUEUE_USED_LOW, Rings(queue) + 0x200);
      Set(VIRTIO_MMIO_QUEUE_READY, 1);
    }
    Set(VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_DRIVER_OK);
  }

  std::span<char> ram() { return ram_; }
  VirtioMmio& mmio() { return mmio_; }
  void Poke(uint64_t address, std::string_view bytes) {
    (void)GuestView(ram_).Write(address, bytes);
  }

  void Offer(uint32_t queue, const std::vector<Descriptor>& chain) {
    for (size_t i = 0; i < chain.size(); ++i) Poke(Rings(queue) + 16 * i, BytesOf(chain[i]));
    Poke(Rings(queue) + 0x102, BytesOf(++offered_[queue]));
    Set(VIRTIO_MMIO_QUEUE_NOTIFY, queue);
  }

  void Step(Input& input) {
    const uint8_t action = input.Take() % 8;
    if (action < 4) return OfferAny(input);
    if (action == 4) {
      const uint64_t address = input.Number(kRamBytes);
      return Poke(address, input.Bytes(input.Take() % 32));
    }
    if (action == 5) return Restore(input);
    std::vector<uint8_t> data(1 << input.Take() % 4);
    for (uint8_t& byte : data) byte = input.Take();
    mmio_.Access(input.Take<uint16_t>() % kVirtioStride, data, action == 6);
  }

 private:
  static constexpr uint32_t kQueues = 3, kQueueSize = 8;
  static uint32_t Rings(uint32_t queue) { return kRamBytes - 0x400 * (queue + 1); }

  void Set(uint64_t offset, uint32_t value) {
    mmio_.Access(offset, {reinterpret_cast<uint8_t*>(&value), sizeof value}, true);
  }

  void OfferAny(Input& input) {
    std::vector<Descriptor> chain(1 + input.Take() % 4);
    for (uint16_t index = 0; Descriptor & descriptor : chain) {
      descriptor.address = input.Number(kRamBytes);
      descriptor.length = input.Number(8193);
      descriptor.flags = input.Take() & kWritable;
      descriptor.next = ++index;
      if (index < chain.size()) descriptor.flags |= kNext;
    }
    Offer(input.Take() % kQueues, chain);
  }

  // Its own state, as an imported snapshot might have changed it.
  void Restore(Input& input) {
    snapshot::Virtio state = mmio_.Save();
    const int queue = input.Take() % state.queues_size();
    (void)state.mutable_queues(queue)->MergeFromString(input.Bytes(input.Take() % 16));
    (void)state.MergeFromString(input.Bytes(input.Take() % 16));
    if (mmio_.Restore(state)) mmio_.Kick();
  }

  // On the heap, so that ASan sees any access outside it.
  std::vector<char> ram_ = std::vector<char>(kRamBytes);
  VirtioMmio mmio_;
  std::array<uint16_t, kQueues> offered_{};
};

}  // namespace ramet::vmm
