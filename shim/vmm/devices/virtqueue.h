// A split virtqueue, from the device's side. All that it reads is the guest's and may change at
// any moment, so each value is read once and then checked.
#pragma once

#include <optional>

#include "proto/snapshot.pb.h"
#include "shim/store/scatter.h"
#include "shim/vmm/guest_view.h"

namespace ramet::vmm {

using store::Scatter;

// One request.
struct Chain {
  uint16_t head = 0;
  Scatter readable;
  Scatter writable;
};

class Virtqueue {
 public:
  Virtqueue(const GuestView& memory, uint16_t max_size) : memory_(memory), max_size_(max_size) {}

  uint16_t max_size() const { return max_size_; }
  const snapshot::Queue& state() const { return state_; }
  // If `state` is ready, its rings are checked. On failure the queue is left not ready.
  Result<> Configure(const snapshot::Queue& state, bool event_index);

  // Nothing if the queue is empty or not ready; the guest will then notify of the next request.
  Result<std::optional<Chain>> Pop();
  // Gives back the chain that was popped last, unused.
  void Unpop();
  void Push(const Chain& chain, uint32_t written);
  // Whether the guest wants an interrupt for what has been pushed since the last call.
  bool TakeInterrupt();

 private:
  Result<Chain> Walk(uint16_t head) const;

  GuestView memory_;
  uint16_t max_size_;
  snapshot::Queue state_;
  bool event_index_ = false;
  uint32_t pushed_ = 0;
  const char* descriptors_ = nullptr;
  // Both begin with their flags and their index.
  uint16_t* available_ = nullptr;
  uint16_t* used_ = nullptr;
};

}  // namespace ramet::vmm
