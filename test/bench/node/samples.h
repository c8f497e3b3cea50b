// The measurements, which go to standard output as lines of a name, a tab and a number.
#pragma once

#include <cstdio>
#include <string>

#include "lib/base/time.h"

namespace ramet::bench {

inline void Sample(const std::string& name, double value) {
  std::printf("%s\t%.6g\n", name.c_str(), value);
  std::fflush(stdout);
}

inline double Millis(uint64_t micros) { return static_cast<double>(micros) / 1e3; }
inline double MillisSince(Clock::time_point start) { return Millis(MicrosSince(start)); }
inline double Mebibytes(double bytes) { return bytes / (1 << 20); }

}  // namespace ramet::bench
