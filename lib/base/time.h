// Monotonic deadlines and durations.
#pragma once

#include <chrono>
#include <cstdint>

namespace ramet {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;

// For a wait that ends when its peer does, such as on a stream of events.
inline constexpr Deadline kNoDeadline = Deadline::max();

inline Deadline After(Clock::duration duration) { return Clock::now() + duration; }

inline uint64_t MicrosSince(Clock::time_point start) {
  return std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - start).count();
}

inline int64_t UnixNanos() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace ramet
