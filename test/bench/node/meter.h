// What the whole node does during a measurement, beside the time that it takes.
#pragma once

#include <map>
#include <string>

#include "lib/base/result.h"

namespace ramet::bench {

// From now on a Meter also counts system calls, and samples where the first processor's time goes.
// Both take time themselves, so the times of such a run are too long.
Result<> StartProfiling(const std::string& guest_kallsyms);

class Meter {
 public:
  static Result<Meter> Start();
  // Prints the samples NAME.all_exits and NAME.all_faults, and when profiling NAME.all_calls and,
  // in milliseconds, each @NAME|PROCESS|FUNCTION. No VM may have ended meanwhile.
  Result<> Finish(const std::string& name) const;

 private:
  double exits_ = 0;
  double faults_ = 0;
  // As they were named at the start, so a fork's child is ramet-dormant.
  std::map<uint32_t, std::string> processes_;
};

template <typename Work>
auto Metered(const std::string& name, const Work& work) -> decltype(work()) {
  const Meter meter = TRY(Meter::Start());
  auto result = work();
  TRY(meter.Finish(name));
  return result;
}

}  // namespace ramet::bench
