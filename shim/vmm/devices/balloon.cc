#include "shim/vmm/devices/balloon.h"

#include <linux/virtio_balloon.h>

namespace ramet::vmm {

DeviceInfo Balloon::Info() const {
  // The queues are inflate, deflate and reporting.
  return {VIRTIO_ID_BALLOON,
          1 << VIRTIO_BALLOON_F_REPORTING,
          {8, 8, 32},
          std::string(BytesOf(virtio_balloon_config{}))};
}

Result<> Balloon::Process(std::span<Virtqueue> queues) {
  return Drain(queues[2], [&](const Chain& chain) -> Result<uint32_t> {
    for (const iovec& pages : chain.writable.pieces()) {
      discard_({static_cast<char*>(pages.iov_base), pages.iov_len});
    }
    return 0;
  });
}

}  // namespace ramet::vmm
