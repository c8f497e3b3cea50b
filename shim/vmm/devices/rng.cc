#include "shim/vmm/devices/rng.h"

#include <linux/virtio_ids.h>

#include "lib/base/random.h"

namespace ramet::vmm {

DeviceInfo Rng::Info() const { return {.id = VIRTIO_ID_RNG, .queue_sizes = {8}}; }

Result<> Rng::Process(std::span<Virtqueue> queues) {
  return Drain(queues[0], [](const Chain& chain) -> Result<uint32_t> {
    const std::string bytes = TRY(RandomBytes(std::min<size_t>(chain.writable.size(), 256)));
    chain.writable.Write(bytes.data(), bytes.size());
    return static_cast<uint32_t>(bytes.size());
  });
}

}  // namespace ramet::vmm
