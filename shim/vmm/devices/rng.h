#pragma once

#include "shim/vmm/devices/virtio.h"

namespace ramet::vmm {

// virtio-rng, from the host's generator.
class Rng : public Device {
 public:
  DeviceInfo Info() const override;
  Result<> Process(std::span<Virtqueue> queues) override;
};

}  // namespace ramet::vmm
