#pragma once

#include <condition_variable>
#include <mutex>
#include <stop_token>

#include "lib/base/time.h"

namespace ramet {

// Returns false, early, if `stop` is requested.
inline bool Sleep(Clock::duration duration, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, duration, [] { return false; });
  return !stop.stop_requested();
}

}  // namespace ramet
