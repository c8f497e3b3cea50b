// The agent's one thread.
#pragma once

#include <sys/epoll.h>

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "lib/base/fd.h"

namespace ramet::guest {

// Handlers never wait. Code outside them waits with RunUntil, which keeps every stream moving.
class EventLoop {
 public:
  // Calls a handler while a descriptor is ready; spurious calls can happen. Destroy it before the
  // descriptor is closed. Any handler may destroy it, its own included.
  class Watch {
   public:
    Watch(EventLoop& loop, int fd, std::function<void()> handler)
        : loop_(loop), fd_(fd), handler_(std::move(handler)) {}
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch() { Want(0); }

    // Sets the epoll events to watch for. With 0, the initial state, not even a hang-up calls the
    // handler.
    void Want(uint32_t events);

   private:
    friend EventLoop;

    EventLoop& loop_;
    int fd_;
    std::function<void()> handler_;
    uint32_t events_ = 0;
  };

  static Result<std::unique_ptr<EventLoop>> Create();

  // Runs `work` before the loop next sleeps.
  void Post(std::function<void()> work) { posted_.push_back(std::move(work)); }

  // For a handler that has read part of a stream. What next wakes the loop then doesn't preempt the
  // writer, which runs on until its pipe is full or its time slice ends. So its output is carried
  // in large pieces, with no timer to hold any of it back.
  void ExpectMore() { expecting_more_ = true; }

  // These return false at the deadline.
  bool RunUntil(const std::function<bool()>& done, Deadline deadline);
  bool RunUntilReady(int fd, uint32_t events, Deadline deadline);
  // For a change that no descriptor tells of.
  bool PollUntil(const std::function<bool()>& done, Deadline deadline);

  // A buffer for reads, valid until the handler returns. All handlers share it, because each page
  // that the agent dirties is copied in every forked child.
  std::span<char> scratch() { return scratch_; }

 private:
  explicit EventLoop(Fd epoll) : epoll_(std::move(epoll)) {}
  void SetPreempting(bool preempting);

  Fd epoll_;
  bool expecting_more_ = false;
  bool preempting_ = true;
  std::vector<std::function<void()>> posted_;
  std::array<epoll_event, 16> batch_{};
  std::array<char, size_t{64} << 10> scratch_{};
};

}  // namespace ramet::guest
