#pragma once

#include <future>
#include <optional>

#include "shim/vmm/devices/virtio.h"

namespace ramet::vmm {

// virtio-balloon, for learning which pages are free: it never asks the guest to inflate. The guest
// reports them by itself about 2 s after it has freed them, and gives hints of them on request. It
// doesn't offer page poisoning, because such a page may come back with a layer's contents.
class Balloon : public Device {
 public:
  explicit Balloon(std::function<void(std::span<char>)> discard) : discard_(std::move(discard)) {}

  DeviceInfo Info() const override;
  void SetFeatures(uint64_t features) override;
  Result<> Process(std::span<Virtqueue> queues) override;

  // Both change its configuration. The guest holds on to the pages that it has named until
  // EndHints. The future is ready once it has named all, or at once if its driver gives no hints.
  std::future<void> AskForHints();
  void EndHints() { hinted_.reset(); }

 private:
  void Discard(const Chain& chain) const;
  void TakeHint(const Chain& chain);

  const std::function<void(std::span<char>)> discard_;
  bool gives_hints_ = false;
  // Set while hints are wanted. Its end readies the future too.
  std::optional<std::promise<void>> hinted_;
  // Unlike any that the driver has seen, since it ignores a repeat.
  uint32_t command_ = 0;
};

}  // namespace ramet::vmm
