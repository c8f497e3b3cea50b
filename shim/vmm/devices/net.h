#pragma once

#include "lib/base/fd.h"
#include "shim/vmm/devices/offload.h"
#include "shim/vmm/devices/virtio.h"
#include "shim/vmm/limits/regulator.h"

namespace ramet::vmm {

// virtio-net, with checksum and TCP segmentation offloads in both directions for a driver that
// takes them. It has no MAC of its own: the agent gives each guest a new one.
class Net : public Device {
 public:
  // Its features.
  static constexpr uint64_t kSendChecksum = 1 << 0, kSendTcp4 = 1 << 11;
  static constexpr uint64_t kReceiveChecksum = 1 << 1, kReceiveTcp4 = 1 << 7;
  static constexpr uint64_t kMergeBuffers = 1 << 15;
  static constexpr uint64_t kFeatures =
      kSendChecksum | kSendTcp4 | kReceiveChecksum | kReceiveTcp4 | kMergeBuffers;
  static constexpr uint32_t kSendQueue = 1;

  // Has the host leave checksums and segmentation undone. It takes a lock that the whole node
  // shares, so it is done ahead, and undone at most once, for a driver that needs that.
  static Result<> OffloadTap(const Fd& tap);

  // `tap` is non-blocking, and its packets begin with a NetHeader.
  Net(Fd tap, Regulator& regulator) : tap_(std::move(tap)), regulator_(regulator) {}

  DeviceInfo Info() const override;
  void SetFeatures(uint64_t features) override;
  Result<> Process(std::span<Virtqueue> queues) override;
  int wake_fd() const override { return tap_.get(); }
  void PollHost() override { tap_readable_ = true; }

 private:
  bool Has(uint64_t features) const { return (features_ & features) == features; }
  Result<> Transmit(Virtqueue& queue);
  // What can't be sent is dropped, as on a wire.
  void Send(const Scatter& request);
  Result<> Receive(Virtqueue& queue);
  // Adds enough of the guest's buffers for any packet to `room`. False if it has too few as yet.
  Result<bool> GatherBuffers(Virtqueue& queue, std::vector<iovec>& room) const;
  // Completes the buffers that a packet of `size` bytes, with its header, has been read into.
  void Deliver(Virtqueue& queue, NetHeader header, size_t size) const;

  const Fd tap_;
  Regulator& regulator_;
  uint64_t features_ = 0;
  bool tap_offloads_ = true;
  bool tap_readable_ = true;
  // Kept only for its capacity.
  std::vector<iovec> packet_;
};

}  // namespace ramet::vmm
