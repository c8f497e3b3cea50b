#include "lib/kube/work_queue.h"

#include <algorithm>
#include <utility>

#include "lib/base/retry.h"

namespace ramet::kube {
namespace {

std::string NamespaceOfKey(std::string_view key) {
  const size_t slash = key.find('/');
  if (slash == std::string_view::npos) return "";
  const std::string_view prefix = key.substr(0, slash);
  return std::string(prefix.substr(prefix.find(':') + 1));
}

}  // namespace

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
  const Backoff backoff{limits_.first_delay, limits_.longest_delay};
  std::erase_if(last_slots_, [&](const auto& entry) { return entry.second <= now; });
  Deadline& slot = last_slots_.try_emplace(NamespaceOfKey(key), now).first->second;
  slot += limits_.spacing;
  const Clock::duration delay =
      std::max(backoff.Delay(++failures_[key]), slot - now - limits_.burst * limits_.spacing);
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
    while (FirstTimer() <= Clock::now()) {
      const auto timer = timers_.extract(timers_.begin());
      due_.erase(timer.value().second);
      Enqueue(timer.value().second);
    }
    if (const auto turn = NextTurn(); turn != turns_.end()) return TakeFrom(turn);
    const Deadline next = FirstTimer();
    changed_.WaitUntil(lock, next, [&] {
      return shut_down_ || NextTurn() != turns_.end() || FirstTimer() < next;
    });
  }
  return std::nullopt;
}

void WorkQueue::Done(const std::string& key) {
  const std::lock_guard lock(mutex_);
  if (processing_.erase(key) == 0) return;
  busy_.Return(NamespaceOfKey(key));
  if (dirty_.erase(key) > 0) Enqueue(key);
  if (!turns_.empty()) changed_.NotifyOne();
}

void WorkQueue::Shutdown() {
  const std::lock_guard lock(mutex_);
  shut_down_ = true;
  changed_.NotifyAll();
}

size_t WorkQueue::size() const {
  const std::lock_guard lock(mutex_);
  size_t count = 0;
  for (const auto& [ns, keys] : ready_) count += keys.size();
  return count;
}

// The first of those that have the fewest workers.
std::deque<std::string>::iterator WorkQueue::NextTurn() {
  auto least = turns_.begin();
  for (auto each = least; each != turns_.end() && busy_.HeldBy(*least) > 0; ++each) {
    if (busy_.HeldBy(*each) < busy_.HeldBy(*least)) least = each;
  }
  return least != turns_.end() && busy_.Allows(*least) ? least : turns_.end();
}

std::string WorkQueue::TakeFrom(const std::deque<std::string>::iterator& turn) {
  const std::string ns = std::move(*turn);
  turns_.erase(turn);
  std::deque<std::string>& keys = ready_.at(ns);
  std::string key = std::move(keys.front());
  keys.pop_front();
  if (keys.empty()) {
    ready_.erase(ns);
  } else {
    turns_.push_back(ns);
  }
  dirty_.erase(key);
  processing_.insert(key);
  busy_.Take(ns);
  if (NextTurn() != turns_.end()) changed_.NotifyOne();
  return key;
}

void WorkQueue::Enqueue(const std::string& key) {
  if (!dirty_.insert(key).second || processing_.contains(key)) return;
  const auto [keys, added] = ready_.try_emplace(NamespaceOfKey(key));
  if (added) turns_.push_back(keys->first);
  keys->second.push_back(key);
  changed_.NotifyOne();
}

void WorkQueue::Schedule(const std::string& key, Deadline due) {
  const auto [entry, added] = due_.try_emplace(key, due);
  if (!added) {
    if (entry->second <= due) return;
    timers_.erase(std::pair(std::exchange(entry->second, due), key));
  }
  // Every idle worker sleeps until the first timer, since any of the others may become busy.
  const auto timer = timers_.emplace(due, key).first;
  if (timer == timers_.begin()) changed_.NotifyAll();
}

}  // namespace ramet::kube
