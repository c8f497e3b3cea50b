#include "shim/vmm/devices/balloon.h"

#include <linux/virtio_balloon.h>

#include "lib/base/time.h"

// Sections 5.5.6.5 and 5.5.6.7 of the virtio specification, version 1.2.
namespace ramet::vmm {

DeviceInfo Balloon::Info() const {
  const virtio_balloon_config config{.free_page_hint_cmd_id =
                                         hinted_ ? command_ : VIRTIO_BALLOON_CMD_ID_DONE};
  // The queues are inflate, deflate, hints if the driver gives those, and reporting.
  return {VIRTIO_ID_BALLOON,
          1 << VIRTIO_BALLOON_F_FREE_PAGE_HINT | 1 << VIRTIO_BALLOON_F_REPORTING,
          {8, 8, 32, 32},
          std::string(BytesOf(config))};
}

void Balloon::SetFeatures(uint64_t features) {
  gives_hints_ = (features & 1 << VIRTIO_BALLOON_F_FREE_PAGE_HINT) != 0;
}

std::future<void> Balloon::AskForHints() {
  command_ = static_cast<uint32_t>(UnixNanos() >> 10) | 2;
  std::future<void> all = hinted_.emplace().get_future();
  if (!gives_hints_) hinted_.reset();
  return all;
}

Result<> Balloon::Process(std::span<Virtqueue> queues) {
  if (gives_hints_) {
    TRY(Drain(queues[2], [&](const Chain& chain) -> Result<uint32_t> {
      TakeHint(chain);
      return 0;
    }));
  }
  return Drain(queues[gives_hints_ ? 3 : 2], [&](const Chain& chain) -> Result<uint32_t> {
    Discard(chain);
    return 0;
  });
}

// The guest may take a hinted page back without asking. But Linux notifies of each before it lets
// that happen, and a notification returns only when the queue has been served.
void Balloon::TakeHint(const Chain& chain) {
  if (!hinted_) return;
  Discard(chain);
  if (uint32_t id = 0; chain.readable.Read(&id, sizeof id) && id == VIRTIO_BALLOON_CMD_ID_STOP) {
    hinted_.emplace();
  }
}

void Balloon::Discard(const Chain& chain) const {
  for (const iovec& pages : chain.writable.pieces()) {
    discard_({static_cast<char*>(pages.iov_base), pages.iov_len});
  }
}

}  // namespace ramet::vmm
