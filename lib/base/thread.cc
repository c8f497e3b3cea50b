#include "lib/base/thread.h"

#include <atomic>
#include <vector>

namespace ramet {

bool Sleep(Clock::duration duration, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  const auto never = [] { return false; };
  CondVar().WaitUntil(lock, After(duration), never, stop);
  return !stop.stop_requested();
}

Thread::Thread(std::function<void(const std::stop_token&)> body)
    : stop_(),
      handle_(Runtime::Current().Start(std::bind_front(std::move(body), stop_.get_token()))) {}

Thread& Thread::operator=(Thread&& other) noexcept {
  const Thread previous(std::move(*this));
  stop_ = std::move(other.stop_);
  handle_ = std::move(other.handle_);
  return *this;
}

Thread::~Thread() {
  stop_.request_stop();
  if (handle_) handle_->Join();
}

Result<> InParallel(size_t count, const std::function<Result<>(size_t)>& work) {
  constexpr size_t kThreads = 8;
  std::atomic<size_t> next = 0;
  std::atomic_flag failed;
  Result<> result;
  const auto run = [&] {
    for (size_t i = next++; i < count && !failed.test(); i = next++) {
      if (Result<> done = work(i); !done && !failed.test_and_set()) result = std::move(done);
    }
  };
  std::vector<Thread> helpers;
  for (size_t i = 1; i < std::min(count, kThreads); ++i)
    helpers.emplace_back([&](const std::stop_token&) { run(); });
  run();
  helpers.clear();
  return result;
}

void SharedMutex::lock() {
  std::unique_lock lock(mutex_);
  released_.Wait(lock, [&] { return !exclusive_ && readers_ == 0; });
  exclusive_ = true;
}

void SharedMutex::unlock() {
  const std::scoped_lock lock(mutex_);
  exclusive_ = false;
  released_.NotifyAll();
}

void SharedMutex::lock_shared() {
  std::unique_lock lock(mutex_);
  released_.Wait(lock, [&] { return !exclusive_; });
  ++readers_;
}

void SharedMutex::unlock_shared() {
  const std::scoped_lock lock(mutex_);
  if (--readers_ == 0) released_.NotifyAll();
}

}  // namespace ramet
