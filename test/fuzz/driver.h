// A virtio driver that sets its device up correctly, and then does whatever the fuzzer's input
// says.
#pragma once

#include "test/fuzz/fuzz.h"
#include "test/virtio/driver.h"

namespace ramet::vmm {

class FuzzDriver : public VirtioDriver {
 public:
  static constexpr uint64_t kRamBytes = 64 << 10;

  FuzzDriver(std::unique_ptr<Device> device, bool event_index, uint32_t features = 0)
      : VirtioDriver(std::move(device), kRamBytes) {
    Start(kMaxQueues, event_index, features);
  }

  // Offers a chain, overwrites RAM, restores altered state, or accesses a register.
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
    mmio().Access(input.Take<uint16_t>() % kVirtioStride, data, action == 6);
  }

 private:
  void OfferAny(Input& input) {
    std::vector<Descriptor> chain(1 + input.Take() % 4);
    for (uint16_t index = 0; Descriptor & descriptor : chain) {
      descriptor.address = input.Number(kRamBytes);
      descriptor.length = input.Number(8193);
      descriptor.flags = input.Take() & kWritable;
      descriptor.next = ++index;
      if (index < chain.size()) descriptor.flags |= kNext;
    }
    Offer(input.Take() % kMaxQueues, chain);
  }

  // Restores the device's own state with some fields changed, as an imported snapshot might have
  // them.
  void Restore(Input& input) {
    snapshot::Virtio state = mmio().Save();
    const int queue = input.Take() % state.queues_size();
    (void)state.mutable_queues(queue)->MergeFromString(input.Bytes(input.Take() % 16));
    (void)state.MergeFromString(input.Bytes(input.Take() % 16));
    if (mmio().Restore(state)) mmio().Kick();
  }
};

}  // namespace ramet::vmm
