#pragma once

#include "shim/store/disk.h"
#include "shim/vmm/devices/virtio.h"

namespace ramet::vmm {

// virtio-blk, with blocks of one page. It offers no flush: a disk doesn't outlive its node.
class Block : public Device {
 public:
  explicit Block(store::Disk& disk) : disk_(disk) {}

  DeviceInfo Info() const override;
  Result<> Process(std::span<Virtqueue> queues) override;

 private:
  // Returns the request's status.
  uint8_t Execute(uint32_t type, uint64_t sector, const Scatter& in, const Scatter& out);

  store::Disk& disk_;
};

}  // namespace ramet::vmm
