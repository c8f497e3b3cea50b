#include "guest-agent/base/event_loop.h"

#include <sched.h>

#include <algorithm>
#include <climits>

#include "guest-agent/base/log.h"

namespace ramet::guest {

void EventLoop::Watch::Want(uint32_t events) {
  if (events == events_) return;
  int operation = events_ == 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;
  if (events == 0) {
    operation = EPOLL_CTL_DEL;
    for (epoll_event& pending : loop_.batch_) {
      if (pending.data.ptr == this) pending.data.ptr = nullptr;
    }
  }
  epoll_event event{.events = events, .data = {.ptr = this}};
  if (epoll_ctl(loop_.epoll_.get(), operation, fd_, &event) < 0) {
    LogFailure(Errno("watch a descriptor"));
    return;
  }
  events_ = events;
}

Result<std::unique_ptr<EventLoop>> EventLoop::Create() {
  Fd epoll = TRY(Own(epoll_create1(EPOLL_CLOEXEC), "make an epoll instance"));
  return std::unique_ptr<EventLoop>(new EventLoop(std::move(epoll)));
}

bool EventLoop::RunUntil(const std::function<bool()>& done, Deadline deadline) {
  for (;;) {
    while (!posted_.empty()) {
      for (const auto& work : std::exchange(posted_, {})) work();
    }
    if (done()) return true;

    int timeout_ms = -1;
    if (deadline != kNoDeadline) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
      if (left.count() <= 0) return false;
      timeout_ms = static_cast<int>(std::min<int64_t>(left.count(), INT_MAX));
    }
    SetPreempting(!std::exchange(expecting_more_, false));
    const int count =
        epoll_wait(epoll_.get(), batch_.data(), static_cast<int>(batch_.size()), timeout_ms);
    for (int i = 0; i < count; ++i) {
      const auto* watch = static_cast<const Watch*>(batch_[i].data.ptr);
      // A copy, since the handler may destroy its Watch.
      if (watch != nullptr) std::function(watch->handler_)();
    }
  }
}

bool EventLoop::PollUntil(const std::function<bool()>& done, Deadline deadline) {
  constexpr std::chrono::milliseconds kInterval(5);
  while (!RunUntil(done, std::min(After(kInterval), deadline))) {
    if (Clock::now() >= deadline) return false;
  }
  return true;
}

void EventLoop::SetPreempting(bool preempting) {
  if (std::exchange(preempting_, preempting) == preempting) return;
  const sched_param none{};
  sched_setscheduler(0, (preempting ? SCHED_OTHER : SCHED_BATCH) | SCHED_RESET_ON_FORK, &none);
}

bool EventLoop::RunUntilReady(int fd, uint32_t events, Deadline deadline) {
  bool ready = false;
  Watch watch(*this, fd, [&] { ready = true; });
  watch.Want(events);
  return RunUntil([&] { return ready; }, deadline);
}

}  // namespace ramet::guest
