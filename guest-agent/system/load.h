// How much of its processors, memory and disk the guest uses.
#pragma once

#include "proto/agent.pb.h"

namespace ramet::guest {

class LoadMeter {
 public:
  // What can't be read counts as zero.
  agent::Load Measure();

 private:
  // Of all processors, at the last measurement.
  uint64_t ticks_ = 0;
  uint64_t busy_ticks_ = 0;
};

}  // namespace ramet::guest
