#include "test/unit/husk/mishaps.h"

namespace ramet::husk {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

void Suspend(SimulatedNode& node) {
  node.Send([&](NodeControl& husk) { (void)husk.Suspend(node.For<SuspendRequest>(), {}); });
  node.Settle();
}

void Resume(SimulatedNode& node) {
  node.Send([&](NodeControl& husk) { (void)husk.Resume(node.For<ResumeRequest>(), {}); });
  node.Settle();
}

void ExpectItRunsOnWithNothingLeftOver(SimulatedNode& node) {
  if (node.vm().state() == Vm::SUSPENDED) {
    EXPECT_THAT(node.Timelines(), IsEmpty());
    node.machine.CutPower(1s);
    node.Settle();
    Resume(node);
  }
  EXPECT_EQ(node.vm().state(), Vm::RUNNING) << node.vm().failure().message();
  EXPECT_THAT(node.Timelines(), ElementsAre(1));
  EXPECT_THAT(node.machine.snapshots().folders(), IsEmpty());
}

TEST(ANewHusk, ResumesAGuestOnceItHasCheckedItsNode) {
  SimulatedNode node;
  Suspend(node);
  node.machine.SlowSelfTestTo(30s);
  node.machine.KillHusk(1s);
  Sleep(10s);
  ASSERT_NE(node.machine.husk()->node->deps().capacity.room().problem(), "");
  Resume(node);
  EXPECT_EQ(node.vm().state(), Vm::RUNNING);
}

TEST(Recovery, ASuspensionLosesNothingAtAnyStep) {
  AtEveryStep([](SimulatedNode&) {}, Suspend, ExpectItRunsOnWithNothingLeftOver);
}

TEST(Recovery, AResumptionLosesNothingAtAnyStep) {
  AtEveryStep(Suspend, Resume, ExpectItRunsOnWithNothingLeftOver);
}

TEST(Recovery, ARollbackOfASuspendedGuestHappensWhollyOrNotAtAll) {
  const auto prepare = [](SimulatedNode& node) {
    MakeBranchRequest branch;
    *branch.mutable_ref() = WithId(node.ref, "branch");
    branch.mutable_capture()->set_source(node.ref.id());
    EXPECT_FALSE(Must(node.control().MakeBranch(branch, {})).has_failure());
    Suspend(node);
  };
  const auto roll_back = [](SimulatedNode& node) {
    RollbackRequest request;
    request.set_token("once");
    *request.mutable_start() = node.StartOf(node.ref);
    request.mutable_start()->mutable_branch()->set_id("branch");
    node.Send([request](NodeControl& husk) { (void)husk.Rollback(request, {}); });
    node.Settle();
  };
  AtEveryStep(prepare, roll_back, [](SimulatedNode& node) {
    const bool rolled_back = node.vm().rollback_token() == "once";
    EXPECT_EQ(node.vm().state(), rolled_back ? Vm::RUNNING : Vm::SUSPENDED);
    Resume(node);
    EXPECT_THAT(node.Timelines(), ElementsAre(rolled_back ? 2 : 1));
    EXPECT_EQ(node.machine.snapshots().folders().size(), 1);
  });
}

TEST(Recovery, AForksSavedForkPointAndItsOwnStateLeaveEachOtherAlone) {
  SimulatedNode node;
  const Ref source = std::exchange(node.ref, WithId(node.ref, "fork"));
  auto capture = node.For<CaptureRequest>();
  capture.set_source(source.id());
  auto save = node.For<MakeBranchRequest>();
  save.mutable_fork_point();
  StartRequest start = node.StartOf(node.ref);
  start.mutable_branch()->set_id(node.ref.id());
  Must(node.control().Capture(capture, {}));
  Must(node.control().MakeBranch(save, {}));
  Must(node.control().Delete(source, {}));

  // As after a start that has found no room.
  Must(node.control().Start(start, {}));
  Must(node.control().Delete(node.ref, {}));
  node.machine.KillHusk(1s);
  node.Settle();
  Must(node.control().Start(start, {}));
  node.Settle();
  const std::vector<int> timeline = node.Timelines();
  ASSERT_THAT(timeline, testing::SizeIs(1));

  Suspend(node);
  Must(node.control().DeleteBranch(node.ref, {}));
  Resume(node);
  EXPECT_EQ(node.Timelines(), timeline);
}

TEST(Recovery, ASavedStateStandsIfItsAgentRefusesToThaw) {
  SimulatedNode node;
  Suspend(node);
  node.machine.FailIdentityStep("clock");
  const Attempt refused = Must(node.control().Resume(node.For<ResumeRequest>(), {}));
  EXPECT_EQ(refused.failure().reason(), Failure::IDENTITY_RESET_FAILED);
  EXPECT_EQ(node.vm().state(), Vm::SUSPENDED);
  node.machine.FailIdentityStep("");
  ExpectItRunsOnWithNothingLeftOver(node);
}

TEST(Recovery, AStateThatMayHaveRunIsNotResumedAgainWhenItsVmmDies) {
  SimulatedNode node;
  Suspend(node);
  node.sim.scheduler().AfterEachStep([&] {
    for (const auto& vmm : node.machine.vmms()) {
      if (vmm->running()) vmm->Kill();
    }
  });
  Resume(node);
  node.machine.KillHusk(1s);
  node.Settle();
  EXPECT_EQ(node.vm().state(), Vm::ENDED);
  EXPECT_THAT(node.machine.snapshots().folders(), IsEmpty());
}

}  // namespace
}  // namespace ramet::husk
