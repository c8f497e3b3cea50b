// Dividing something that there is only so much of among namespaces.
#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <memory>
#include <string>

#include "lib/base/result.h"
#include "lib/base/thread.h"

namespace ramet {

// Who holds how much, and who may have more. The rule is a switch's dynamic threshold: a namespace
// may hold seven times what it leaves free. So one that is alone gets nearly everything, and
// several that want more tend to equal parts. One that holds nothing is never refused.
// Not thread-safe.
class Shares {
 public:
  // `most` is what one namespace can have alone.
  explicit Shares(size_t most) : capacity_(most + (most + kRatio - 1) / kRatio) {}

  // With what that one must leave to the others.
  size_t capacity() const { return capacity_; }

  size_t HeldBy(const std::string& ns) const {
    const auto found = held_.find(ns);
    return found == held_.end() ? 0 : found->second;
  }

  bool Allows(const std::string& ns, size_t amount = 1) const {
    const size_t held = HeldBy(ns);
    const size_t left = capacity_ - std::min(capacity_, used_ + amount);
    return held == 0 || held + amount <= kRatio * left;
  }

  void Take(const std::string& ns, size_t amount = 1) {
    held_[ns] += amount;
    used_ += amount;
  }

  void Return(const std::string& ns, size_t amount = 1) {
    if ((held_[ns] -= amount) == 0) held_.erase(ns);
    used_ -= amount;
  }

 private:
  static constexpr size_t kRatio = 7;

  size_t capacity_;
  size_t used_ = 0;
  std::map<std::string, size_t> held_;
};

// Shares that can be waited for. It must outlive them. Thread-safe.
class FairShare {
 public:
  // Returned when its last copy goes.
  using Share = std::shared_ptr<void>;

  explicit FairShare(size_t most) : shares_(most) {}

  // Null if the namespace has had its share.
  Share TryTake(const std::string& ns, size_t amount = 1) {
    const std::scoped_lock lock(mutex_);
    if (!shares_.Allows(ns, amount)) return nullptr;
    shares_.Take(ns, amount);
    return MakeShare(ns, amount);
  }

  // Takes one, after the namespace's earlier callers. If the deadline passes first, it fails with
  // EBUSY and a message that names `work`, such as "pulls".
  Result<Share> Await(const std::string& ns, Deadline deadline, std::string_view work) {
    const auto waiter = std::make_shared<Waiter>();
    std::unique_lock lock(mutex_);
    waiters_[ns].push_back(waiter);
    Grant();
    if (waiter->granted ||
        waiter->woken.WaitUntil(lock, deadline, [&] { return waiter->granted; })) {
      return MakeShare(ns, 1);
    }
    std::erase(waiters_[ns], waiter);
    if (waiters_[ns].empty()) waiters_.erase(ns);
    return Error{Cat("the node is busy with its namespace's other ", work), EBUSY};
  }

 private:
  struct Waiter {
    CondVar woken;
    bool granted = false;
  };

  Share MakeShare(const std::string& ns, size_t amount) {
    return {this, [this, ns, amount](void*) {
              const std::scoped_lock lock(mutex_);
              shares_.Return(ns, amount);
              Grant();
            }};
  }

  // To those who hold least. Needs `mutex_` held.
  void Grant() {
    const auto held = [this](const auto& entry) { return shares_.HeldBy(entry.first); };
    while (!waiters_.empty()) {
      const auto next = std::ranges::min_element(waiters_, {}, held);
      if (!shares_.Allows(next->first)) return;
      shares_.Take(next->first);
      next->second.front()->granted = true;
      next->second.front()->woken.NotifyOne();
      next->second.pop_front();
      if (next->second.empty()) waiters_.erase(next);
    }
  }

  std::mutex mutex_;  // Guards the next two.
  Shares shares_;
  std::map<std::string, std::deque<std::shared_ptr<Waiter>>> waiters_;
};

}  // namespace ramet
