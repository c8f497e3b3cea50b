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
  pushed_ = 0;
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

Result<std::optional<Chain>> Virtqueue::Pop() {
  if (!state_.ready()) return std::optional<Chain>();
  const auto next = static_cast<uint16_t>(state_.next_available());
  if (event_index_ && Load(available_[kIndex]) == next) {
    Store(used_[kRing + kUsedEntryWords * state_.size()], next);
  }
  const auto waiting = static_cast<uint16_t>(Load(available_[kIndex]) - next);
  if (waiting == 0) return std::optional<Chain>();
  if (waiting > state_.size()) return Fail("a queue has more requests than entries");

  Chain chain = TRY(Walk(Load(available_[kRing + next % state_.size()])));
  state_.set_next_available(static_cast<uint16_t>(next + 1));
  return std::optional(std::move(chain));
}

Result<Chain> Virtqueue::Walk(uint16_t head) const {
  Chain chain{.head = head};
  for (uint32_t index = head, steps = 0; index < state_.size() && steps < state_.size(); ++steps) {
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
    if ((descriptor.flags & kNext) == 0) return chain;
    index = descriptor.next;
  }
  return Fail("a chain loops or leaves its queue");
}

void Virtqueue::Unpop() {
  state_.set_next_available(static_cast<uint16_t>(state_.next_available() - 1));
}

void Virtqueue::Push(const Chain& chain, uint32_t written) {
  const std::array<uint32_t, 2> entry = {chain.head, written};
  std::memcpy(&used_[kRing + kUsedEntryWords * (state_.next_used() % state_.size())], &entry,
              sizeof entry);
  state_.set_next_used(static_cast<uint16_t>(state_.next_used() + 1));
  Store(used_[kIndex], state_.next_used());
  ++pushed_;
}

bool Virtqueue::TakeInterrupt() {
  const uint32_t pushed = std::exchange(pushed_, 0);
  if (pushed == 0) return false;
  if (!event_index_) return (Load(available_[kFlags]) & kNoInterrupt) == 0;
  const uint16_t wanted_after = Load(available_[kRing + state_.size()]);
  return static_cast<uint16_t>(state_.next_used() - wanted_after - 1) < pushed;
}

}  // namespace ramet::vmm
