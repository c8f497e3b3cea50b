// When a guest that may have failed over stops serving, and what lets it serve again.

#include "test/unit/husk/simulated_node.h"

namespace ramet::husk {
namespace {

using namespace std::chrono_literals;

// Its guest's fence closes a minute after the latest renewal.
class Fences : public testing::Test, protected SimulatedNode {
 protected:
  Fences() {
    Renew();
    Confirm();
    Renew();
  }

  void Renew(Clock::time_point sent = Clock::now()) { machine.husk()->node->OnLeaseRenewed(sent); }
  bool Serves() { return static_cast<bool>(machine.husk()->node->Find(ref)->CheckFence()); }
  Fence::State state() const { return vm().fence().state(); }

  SetFenceRequest Confirmation(uint64_t after_ms = 60'000) const {
    auto request = For<SetFenceRequest>();
    request.set_after_ms(after_ms);
    request.set_lapses(vm().fence().lapses());
    return request;
  }
  void Confirm() { Must(control().SetFence(Confirmation(), {})); }
};

TEST_F(Fences, CloseOnTimeAndOpenOnlyAfterARenewalAndThenAConfirmation) {
  Sleep(59s);
  Renew();
  Sleep(59s);
  EXPECT_TRUE(Serves());
  Sleep(1s);
  EXPECT_FALSE(Serves());
  EXPECT_THAT(ErrorOf(machine.husk()->node->Find(ref)->ConnectToAgent()), HasSubstr("is fenced"));
  Sleep(3s);
  EXPECT_EQ(state(), Fence::LAPSED);
  Confirm();
  EXPECT_FALSE(Serves());

  Renew();
  EXPECT_EQ(state(), Fence::UNCONFIRMED);
  EXPECT_FALSE(Serves());
  Confirm();
  EXPECT_TRUE(Serves());
  EXPECT_THAT(Timelines(), testing::ElementsAre(testing::Gt(0)));
}

TEST_F(Fences, AreNotOpenedByWhatWasSentBeforeTheNodeFroze) {
  const SetFenceRequest late = Confirmation();
  const Clock::time_point sent = Clock::now();
  machine.FreezeHuskUntil(After(10min));
  Sleep(5min);
  Renew(sent);
  EXPECT_EQ(state(), Fence::LAPSED);
  Renew();
  Must(control().SetFence(late, {}));
  EXPECT_FALSE(Serves());
}

TEST_F(Fences, KeepTheirTimeAndTheirStateThroughAHusksRestarts) {
  machine.KillHusk(30s);
  Sleep(55s);
  EXPECT_TRUE(Serves());
  machine.KillHusk(10s);
  Sleep(20s);
  EXPECT_FALSE(Serves());
  Renew();
  machine.KillHusk(1s);
  Sleep(20s);
  EXPECT_EQ(state(), Fence::UNCONFIRMED);
  Confirm();
  EXPECT_TRUE(Serves());
}

TEST_F(Fences, KeepASuspendedGuestAsleepAndOutlastItsResumption) {
  Must(control().Suspend(For<SuspendRequest>(), {}));
  Settle();
  Renew();
  const auto wake = For<ResumeRequest>();
  EXPECT_FALSE(machine.husk()->node->Find(ref)->ConnectToAgent(&wake));
  EXPECT_EQ(vm().state(), Vm::SUSPENDED);
  Must(control().Resume(wake, {}));
  EXPECT_EQ(state(), Fence::UNCONFIRMED);
}

TEST_F(Fences, GoWithThePolicy) {
  Settle();
  Must(control().SetFence(Confirmation(0), {}));
  Settle();
  EXPECT_TRUE(Serves());
}

TEST_F(Fences, AreClosedAroundASuccessorUntilItIsConfirmed) {
  ref.set_id("successor");
  StartRequest start = StartOf(ref);
  start.set_fence_after_ms(60'000);
  Must(control().Start(start, {}));
  Sleep(20s);
  ASSERT_EQ(vm().state(), Vm::RUNNING);
  EXPECT_FALSE(Serves());
  Confirm();
  EXPECT_TRUE(Serves());
}

}  // namespace
}  // namespace ramet::husk
