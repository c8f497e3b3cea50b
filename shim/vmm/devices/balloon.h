#pragma once

#include "shim/vmm/devices/virtio.h"

namespace ramet::vmm {

// virtio-balloon, for its free page reporting alone: it never asks the guest to inflate. It doesn't
// offer page poisoning, because a reported page may come back with a layer's contents.
class Balloon : public Device {
 public:
  explicit Balloon(std::function<void(std::span<char>)> discard) : discard_(std::move(discard)) {}

  DeviceInfo Info() const override;
  Result<> Process(std::span<Virtqueue> queues) override;

 private:
  const std::function<void(std::span<char>)> discard_;
};

}  // namespace ramet::vmm
