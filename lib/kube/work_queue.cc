#include "lib/kube/work_queue.h"

#include <algorithm>
#include <utility>

namespace ramet::kube {

void WorkQueue::Add(const std::string& key) {
  const std::lock_guard lock(mutex_);
  Enqueue(key);
}

void WorkQueue::AddAfter(const std::string& key, Clock::duration delay) {
  const std::lock_guard lock(mutex_);
  const Deadline now = Clock::now();
  Schedule(key, now + std::min(delay, kNoDeadline - now));
}

Clock::duration WorkQueue::Retry(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const Deadline now = Clock::now();
  Clock::duration delay = limits_.first_delay;
  for (int i = failures_[key]++; i > 0 && delay < limits_.longest_delay; --i) delay *= 2;
  last_slot_ = std::max(last_slot_, now) + limits_.spacing;
  delay = std::max(std::min(delay, limits_.longest_delay),
                   last_slot_ - now - limits_.burst * limits_.spacing);
  Schedule(key, now + delay);
  return delay;
}

void WorkQueue::Forget(const std::string& key) {
  const std::lock_guard lock(mutex_);
  failures_.erase(key);
}

std::optional<std::string> WorkQueue::Next() {
  std::unique_lock lock(mutex_);
  while (!shut_down_) {
    while (!timers_.empty() && timers_.begin()->first <= Clock::now()) {
      const auto timer = timers_.extract(timers_.begin());
      due_.erase(timer.value().second);
      Enqueue(timer.value().second);
    }
    if (!ready_.empty()) {
      std::string key = std::move(ready_.front());
      ready_.pop_front();
      wanted_.erase(key);
      active_.insert(key);
      return key;
    }
    const Deadline next = timers_.empty() ? kNoDeadline : timers_.begin()->first;
    changed_.wait_until(lock, next);
  }
  return std::nullopt;
}

void WorkQueue::Done(const std::string& key) {
  const std::lock_guard lock(mutex_);
  if (active_.erase(key) > 0 && wanted_.erase(key) > 0) Enqueue(key);
}

void WorkQueue::Shutdown() {
  const std::lock_guard lock(mutex_);
  shut_down_ = true;
  changed_.notify_all();
}

size_t WorkQueue::size() const {
  const std::lock_guard lock(mutex_);
  return ready_.size();
}

void WorkQueue::Enqueue(const std::string& key) {
  if (!wanted_.insert(key).second || active_.contains(key)) return;
  ready_.push_back(key);
  changed_.notify_one();
}

void WorkQueue::Schedule(const std::string& key, Deadline due) {
  const auto [entry, added] = due_.try_emplace(key, due);
  if (!added) {
    if (entry->second <= due) return;
    timers_.erase(std::pair(std::exchange(entry->second, due), key));
  }
  // Every idle worker sleeps until the first timer, since any of the others may become busy.
  const auto timer = timers_.emplace(due, key).first;
  if (timer == timers_.begin()) changed_.notify_all();
}

}  // namespace ramet::kube
