// A guest's fence, which proto/husk.proto describes.
//
// Whether it serves follows from the time, here and in the node's firewall. So nothing depends on
// which thread runs first when a node that was frozen goes on.

#include "lib/base/log.h"
#include "shim/husk/sandbox/guest.h"

namespace ramet::husk {

Deadline Guest::ServesUntil() const {
  if (fence_.state() != Fence::OPEN) return {};
  return LapsesAt();
}

Deadline Guest::LapsesAt() const {
  if (fence_.after_ms() == 0) return kNoDeadline;
  return lease_renewed_ + std::chrono::milliseconds(fence_.after_ms());
}

Result<> Guest::CheckFence() const {
  const std::scoped_lock lock(mutex_);
  if (Clock::now() < ServesUntil()) return {};
  return Fail(record_.name(), " is fenced until the operator confirms that it has not failed over");
}

Result<> Guest::SetFence(const SetFenceRequest& request) {
  const std::scoped_lock lock(mutex_);
  if (request.lapses() == fence_.lapses()) {
    fence_.set_after_ms(request.after_ms());
    fence_.set_state(Clock::now() < LapsesAt() ? Fence::OPEN : Fence::LAPSED);
  }
  Result<> applied = ApplyFence();
  Publish();
  return applied;
}

bool Guest::UpdateFence(std::optional<Clock::time_point> lease_renewed) {
  const std::scoped_lock lock(mutex_);
  const Fence before = fence_;
  if (Clock::now() >= LapsesAt()) fence_.set_state(Fence::LAPSED);
  lease_renewed_ = lease_renewed.value_or(lease_renewed_);
  if (fence_.state() == Fence::LAPSED && Clock::now() < LapsesAt()) {
    fence_.set_state(Fence::UNCONFIRMED);
    fence_.set_lapses(fence_.lapses() + 1);
  }
  if (const Result<> applied = ApplyFence(); !applied) LogError(applied.error());
  if (fence_.state() != before.state() || fence_.lapses() != before.lapses()) {
    if (before.state() == Fence::OPEN)
      LogWarning(KeyOf(record_.vm().ref()), " is fenced, as this husk's Lease has lapsed");
    Publish();
  }
  return fence_.after_ms() > 0;
}

Result<> Guest::ApplyFence() {
  if (successor_) {
    const std::scoped_lock lock(successor_->mutex_);
    successor_->fence_ = fence_;
    successor_->lease_renewed_ = lease_renewed_;
    TRY(successor_->ApplyFence());
  }
  return vm_ ? vm_->network().SetDeadline(ServesUntil()) : Result<>();
}

}  // namespace ramet::husk
