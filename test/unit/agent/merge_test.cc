// When a merge's Commit runs. test/unit/changes has what it does.
#include "test/unit/agent/guest.h"

namespace ramet::guest {
namespace {

using Commits = GuestTest;

agent::Request CommitRequest() {
  agent::Request request;
  request.mutable_commit()->set_id("1d");
  return request;
}

TEST_F(Commits, OneWaitsForACaptureToEndAndThenFreezesTheWorkloadItself) {
  const Fd capture = Freeze();
  const Fd commit = Begin(CommitRequest());
  RunFor(20ms);
  EXPECT_EQ(machine_.actions, Strings{"freeze"});
  agent::Request thaw;
  thaw.mutable_thaw();
  Send(capture, thaw);
  EXPECT_TRUE(Rest(commit).last.has_done());
  EXPECT_EQ(machine_.actions, (Strings{"freeze", "thaw", "freeze", "commit", "thaw"}));
}

TEST_F(Commits, TheWorkloadRunsOnAfterAFailure) {
  machine_.failing = {"freeze"};
  EXPECT_TRUE(Call(CommitRequest()).last.has_error());
  EXPECT_EQ(machine_.actions, (Strings{"freeze", "thaw"}));
}

}  // namespace
}  // namespace ramet::guest
