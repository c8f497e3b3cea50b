// Threads and waits that the simulation can schedule. Code that it runs uses these in place of the
// standard library's, and holds a std::mutex only while it neither waits nor calls another process.
#pragma once

#include <concepts>

#include "lib/base/result.h"
#include "lib/base/runtime.h"

namespace ramet {

// A condition variable. Each wait returns what `ready` last said.
class CondVar {
 public:
  using Lock = std::unique_lock<std::mutex>;

  void NotifyOne() { Runtime::Current().Notify(condition_, /*all=*/false); }
  void NotifyAll() { Runtime::Current().Notify(condition_, /*all=*/true); }

  bool Wait(Lock& lock, const std::predicate auto& ready, const std::stop_token& stop = {}) {
    return WaitUntil(lock, kNoDeadline, ready, stop);
  }
  bool WaitUntil(Lock& lock, Deadline deadline, const std::predicate auto& ready,
                 const std::stop_token& stop = {}) {
    return Runtime::Current().Wait(condition_, lock, stop, deadline, std::cref(ready));
  }

 private:
  std::condition_variable_any condition_;
};

// Returns false, early, if `stop` is requested.
bool Sleep(Clock::duration duration, const std::stop_token& stop = {});

// As std::jthread: destruction and assignment ask it to stop, and wait for its end.
class Thread {
 public:
  Thread() = default;
  explicit Thread(std::function<void(const std::stop_token&)> body);
  Thread(Thread&&) noexcept = default;
  Thread& operator=(Thread&& other) noexcept;
  ~Thread();

 private:
  std::stop_source stop_{std::nostopstate};
  std::unique_ptr<Runtime::Handle> handle_;
};

// Runs `body` on a thread that nobody waits for.
template <std::invocable Body>
void Detach(Body body) {
  Runtime::Current().Start([shared = std::make_shared<Body>(std::move(body))] { (*shared)(); });
}

// Calls `work` with 0 to `count` - 1, a few at a time, until one fails. For calls to a server.
Result<> InParallel(size_t count, const std::function<Result<>(size_t)>& work);

// As std::shared_mutex, for a lock that is held while its holder waits. Readers go first.
class SharedMutex {
 public:
  void lock();
  void unlock();
  void lock_shared();
  void unlock_shared();

 private:
  std::mutex mutex_;  // Guards the next two.
  bool exclusive_ = false;
  int readers_ = 0;
  CondVar released_;
};

}  // namespace ramet
