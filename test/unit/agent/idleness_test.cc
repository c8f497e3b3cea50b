#include "test/unit/agent/guest.h"

namespace ramet::guest {
namespace {

TEST(IsBusy, TellsWorkFromHousekeeping) {
  const auto over_10s = [](Usage used) {
    used.at += 10s;
    return IsBusy({}, used);
  };
  EXPECT_FALSE(over_10s({.cpu_us = 300'000, .disk_bytes = 200 << 10, .network_bytes = 5'000}));
  EXPECT_TRUE(over_10s({.cpu_us = 2'000'000}));
  EXPECT_TRUE(over_10s({.disk_bytes = 10 << 20}));
  EXPECT_TRUE(over_10s({.network_bytes = 100 << 10}));
  // As when the workload hides a counter.
  EXPECT_FALSE(IsBusy({.cpu_us = 5'000'000}, {.at = Clock::time_point(10s)}));
}

using Idleness = GuestTest;

TEST_F(Idleness, BeginsOnlyWhenAJobThatNobodyWaitsForHasEnded) {
  agent::Request ask;
  ask.mutable_idle();
  machine_.computing = true;
  Call(Shell("true"));
  for (int i = 0; i < 2; ++i) {
    RunFor(600ms);
    EXPECT_LT(Call(ask).last.idleness().ms(), 500);
  }
  machine_.computing = false;
  RunFor(600ms);
  EXPECT_GE(Call(ask).last.idleness().ms(), 600);
}

TEST_F(Idleness, IsNotPutOffByWhatACommandUsed) {
  agent::Request ask;
  ask.mutable_idle();
  machine_.computing = true;
  Call(Shell("true"));
  machine_.computing = false;
  RunFor(600ms);
  EXPECT_GE(Call(ask).last.idleness().ms(), 600);
}

}  // namespace
}  // namespace ramet::guest
