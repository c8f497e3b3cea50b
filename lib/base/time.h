// Clocks and deadlines. Both clocks are the Runtime's, so the simulation can replace them.
#pragma once

#include <chrono>
#include <cstdint>

namespace ramet {

// Monotonic: for deadlines and durations.
struct Clock {
  using duration = std::chrono::steady_clock::duration;
  using time_point = std::chrono::steady_clock::time_point;
  static time_point now();
};

// The time of day, which can step: for what is stored or shown.
struct WallClock {
  using time_point = std::chrono::system_clock::time_point;
  static time_point now();
};

using Deadline = Clock::time_point;

// For a wait that ends when its peer does, such as on a stream of events.
inline constexpr Deadline kNoDeadline = Deadline::max();

inline Deadline After(Clock::duration duration) { return Clock::now() + duration; }

// For libraries that take a deadline as a time of day.
inline WallClock::time_point ToWallTime(Deadline deadline) {
  if (deadline == kNoDeadline) return WallClock::time_point::max();
  return WallClock::now() +
         std::chrono::ceil<WallClock::time_point::duration>(deadline - Clock::now());
}

inline uint64_t MicrosSince(Clock::time_point start) {
  return std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - start).count();
}

inline int64_t UnixNanos() {
  return std::chrono::nanoseconds(WallClock::now().time_since_epoch()).count();
}

}  // namespace ramet
