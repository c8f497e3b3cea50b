// Tells a workload that is at work from one that only ticks over.
#pragma once

#include <string>

#include "lib/base/time.h"

namespace ramet::guest {

// Totals since the boot.
struct Usage {
  Clock::time_point at;
  uint64_t cpu_us = 0;
  uint64_t disk_bytes = 0;
  uint64_t network_bytes = 0;
};

// `cgroup` is the workload's. What can't be read counts as zero.
Usage MeasureUsage(const std::string& cgroup);

bool IsBusy(const Usage& before, const Usage& after);

}  // namespace ramet::guest
