#include "shim/vmm/devices/virtqueue.h"

#include <array>
#include <atomic>
#include <bit>

// Section 2.7 of the virtio specification, version 1.2.
namespace ramet::vmm {
namespace {

struct RawDescriptor {
  uint64_t address;
  uint32_t length;
  uint16_t flags;
  uint16_t next;
};
constexpr uint16_t kNext = 1, kWrite = 2, kIndirect = 4;
constexpr uint16_t kNoInterrupt = 1;

// Positions in the rings, counted in 16-bit words.
constexpr size_t kFlags = 0, kIndex = 1, kRing = 2, kUsedEntryWords = 4;

uint16_t Load(uint16_t& word) { return std::atomic_ref(word).load(); }
void Store(uint16_t& word, uint32_t value) { std::atomic_ref(word).store(value); }

}  // namespace

Result<> Virtqueue::Configure(const snapshot::Queue& state, bool event_index) {
  state_ = state;
  state_.set_ready(false);
  event_index_ = event_index;
  walked_.clear();
  walked_room_ = 0;
  unpublished_ = 0;
  if (!state.ready()) return {};

  const uint64_t size = state.size();
  if (!std::has_single_bit(size) || size > max_size_) return Fail("a queue has ", size, " entries");
  if (state.descriptors() % 16 != 0 || state.available() % 2 != 0 || state.used() % 4 != 0) {
    return Fail("a queue is misaligned");
  }
  descriptors_ = memory_.Find(state.descriptors(), size * sizeof(RawDescriptor));
  available_ = reinterpret_cast<uint16_t*>(memory_.Find(state.available(), 6 + size * 2));
  used_ = reinterpret_cast<uint16_t*>(memory_.Find(state.used(), 6 + size * 8));
  if (descriptors_ == nullptr || available_ == nullptr || used_ == nullptr) {
    return Fail("a queue is outside memory");
  }
  state_.set_ready(true);
  return {};
}

Result<const Chain*> Virtqueue::WalkTo(size_t position) {
  while (walked_.size() <= position) {
    if (!state_.ready()) return nullptr;
    const auto next = static_cast<uint16_t>(state_.next_available() + walked_.size());
    if (event_index_ && Load(available_[kIndex]) == next) {
      Store(used_[kRing + kUsedEntryWords * state_.size()], next);
    }
    const auto unseen = static_cast<uint16_t>(Load(available_[kIndex]) - next);
    if (unseen == 0) return nullptr;
    if (walked_.size() + unseen > state_.size()) {
      return Fail("a queue has more requests than entries");
    }
    Chain& chain = walked_.emplace_back();
    chain.head = Load(available_[kRing + next % state_.size()]);
    if (const Result<> whole = Walk(chain); !whole) {
      walked_.pop_back();
      return whole.error();
    }
    walked_room_ += chain.writable.size();
  }
  return &walked_[position];
}

Result<> Virtqueue::Walk(Chain& chain) const {
  for (uint32_t index = chain.head, steps = 0; index < state_.size() && steps < state_.size();
       ++steps) {
    RawDescriptor descriptor{};
    std::memcpy(&descriptor, descriptors_ + index * sizeof descriptor, sizeof descriptor);
    // Keeps the compiler from going back to guest memory for a value that has been checked.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    char* data = memory_.Find(descriptor.address, descriptor.length);
    if (data == nullptr) return Fail("a buffer is outside memory");
    if ((descriptor.flags & kIndirect) != 0) return Fail("indirect buffers were not offered");
    ((descriptor.flags & kWrite) != 0 ? chain.writable : chain.readable)
        .Add(data, descriptor.length);
    if (chain.readable.size() + chain.writable.size() > UINT32_MAX)
      return Fail("a request is too long");
    if ((descriptor.flags & kNext) == 0) return {};
    index = descriptor.next;
  }
  return Fail("a chain loops or leaves its queue");
}

void Virtqueue::Complete(uint32_t written) {
  const std::array<uint32_t, 2> entry = {walked_.front().head, written};
  walked_room_ -= walked_.front().writable.size();
  walked_.pop_front();
  std::memcpy(&used_[kRing + kUsedEntryWords * (state_.next_used() % state_.size())], &entry,
              sizeof entry);
  state_.set_next_available(static_cast<uint16_t>(state_.next_available() + 1));
  state_.set_next_used(static_cast<uint16_t>(state_.next_used() + 1));
  ++unpublished_;
}

bool Virtqueue::Publish() {
  const uint32_t completed = std::exchange(unpublished_, 0);
  if (completed == 0) return false;
  Store(used_[kIndex], state_.next_used());
  if (!event_index_) return (Load(available_[kFlags]) & kNoInterrupt) == 0;
  const uint16_t wanted_after = Load(available_[kRing + state_.size()]);
  return static_cast<uint16_t>(state_.next_used() - wanted_after - 1) < completed;
}

}  // namespace ramet::vmm
