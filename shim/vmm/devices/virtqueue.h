// A split virtqueue, from the device's side. All that it reads is the guest's and may change at
// any moment, so each value is read once and then checked.
#pragma once

#include <deque>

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
  // For a view that has all of the last one, at the same addresses.
  void SetMemory(const GuestView& memory) { memory_ = memory; }
  // If `state` is ready, its rings are checked. On failure the queue is left not ready.
  Result<> Configure(const snapshot::Queue& state, bool event_index);

  // The request that has `position` others before it, which stays in the queue, and valid, until it
  // is completed. Null if there is none; the guest will then notify of its next request.
  Result<const Chain*> Peek(size_t position = 0) {
    return position < walked_.size() ? &walked_[position] : WalkTo(position);
  }
  // All that have been peeked at, and how much can be written to them.
  const std::deque<Chain>& peeked() const { return walked_; }
  size_t peeked_room() const { return walked_room_; }
  // Ends the first request, which has been peeked at.
  void Complete(uint32_t written);
  // Shows the guest all that has been completed, at once. Returns whether it wants an interrupt.
  bool Publish();

 private:
  Result<const Chain*> WalkTo(size_t position);
  Result<> Walk(Chain& chain) const;

  GuestView memory_;
  uint16_t max_size_;
  snapshot::Queue state_;
  bool event_index_ = false;
  // The first requests, so that each is walked only once. It is no part of the state.
  std::deque<Chain> walked_;
  size_t walked_room_ = 0;
  uint32_t unpublished_ = 0;
  const char* descriptors_ = nullptr;
  // Both begin with their flags and their index.
  uint16_t* available_ = nullptr;
  uint16_t* used_ = nullptr;
};

}  // namespace ramet::vmm
