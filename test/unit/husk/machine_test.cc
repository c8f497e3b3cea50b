// Restarts and growth, whatever befalls the node meanwhile.

#include "test/unit/husk/mishaps.h"

namespace ramet::husk {
namespace {

using testing::ElementsAre;

void AskToRestart(SimulatedNode& node) {
  RestartRequest request;
  request.set_token("once");
  *request.mutable_start() = node.StartOf(node.ref);
  request.mutable_start()->mutable_size()->set_cpus(2);
  node.Send([request](NodeControl& husk) { (void)husk.Restart(request, {}); });
  node.Settle();
}

void KillItsVmm(SimulatedNode& node) {
  for (const auto& vmm : node.machine.vmms()) {
    if (vmm->guest() != nullptr) vmm->Kill();
  }
  node.Settle();
}

// As the operator asks again until it has its answer.
void ExpectItComesBackWithItsLatestDisks(SimulatedNode& node) {
  EXPECT_TRUE(node.vm().state() == Vm::RUNNING || node.vm().keeps_disks());
  AskToRestart(node);
  EXPECT_EQ(node.vm().state(), Vm::RUNNING) << node.vm().failure().message();
  EXPECT_EQ(node.vm().shape().cpus(), 2);
  EXPECT_THAT(node.Timelines(), ElementsAre(1));
  Must(node.control().Delete(node.ref, {}));
  node.RestartHusk();
  for (const auto& vmm : node.machine.vmms()) EXPECT_FALSE(vmm->exited() && vmm->in_escrow);
}

TEST(Restart, OfARunningGuestLosesNoDiskAtAnyStep) {
  AtEveryStep([](SimulatedNode&) {}, AskToRestart, ExpectItComesBackWithItsLatestDisks);
}

TEST(Restart, OfAGuestThatHasLostItsVmmLosesNoDiskAtAnyStep) {
  AtEveryStep(KillItsVmm, AskToRestart, ExpectItComesBackWithItsLatestDisks);
}

TEST(Restart, FindsTheDisksOfAVmmThatDiedWhileTheHuskWasDown) {
  SimulatedNode node;
  node.machine.KillHusk(std::chrono::seconds(10));
  KillItsVmm(node);
  node.RestartHusk();
  EXPECT_EQ(node.vm().failure().reason(), Failure::GUEST_EXITED);
  ExpectItComesBackWithItsLatestDisks(node);
}

TEST(Restart, HappensOnceForAToken) {
  SimulatedNode node;
  AskToRestart(node);
  AskToRestart(node);
  EXPECT_EQ(node.vm().reboots().count(), 1);
}

TEST(KeptDisks, AreCapturedOnlyForOneWhoAsksForThem) {
  SimulatedNode node;
  KillItsVmm(node);
  CaptureRequest request;
  *request.mutable_ref() = WithId(node.ref, "copy");
  request.set_source(node.ref.id());
  EXPECT_EQ(Must(node.control().Capture(request, {})).failure().reason(),
            Failure::SOURCE_NOT_RUNNING);
  request.set_from_disks(true);
  EXPECT_FALSE(Must(node.control().Capture(request, {})).has_failure());
  EXPECT_TRUE(node.vm().keeps_disks());
}

void AskToGrow(SimulatedNode& node) {
  auto request = node.For<ResizeRequest>();
  request.mutable_size()->set_memory_bytes(300 << 20);
  node.Send([request](NodeControl& husk) { (void)husk.Resize(request, {}); });
  node.Settle();
}

TEST(Growth, LeavesAGuestThatCanBeForkedAndIsFinishedWhateverStepItMissed) {
  const auto check = [](SimulatedNode& node) {
    CaptureRequest request;
    *request.mutable_ref() = WithId(node.ref, "copy");
    request.set_source(node.ref.id());
    EXPECT_FALSE(Must(node.control().Capture(request, {})).has_failure());
    AskToGrow(node);
    EXPECT_EQ(node.vm().shape().memory_bytes(), 384 << 20);
    EXPECT_FALSE(node.vm().has_growing_to());
    EXPECT_THAT(node.Timelines(), ElementsAre(1));
  };
  AtEveryStep([](SimulatedNode&) {}, AskToGrow, check, /*fewest_steps=*/6);
}

TEST(Growth, WithNoRoomChangesNothing) {
  SimulatedNode node;
  node.machine.ExhaustMemoryUntil(After(std::chrono::hours(1)));
  AskToGrow(node);
  EXPECT_EQ(node.vm().shape().memory_bytes(), 128 << 20);
  EXPECT_EQ(node.vm().state(), Vm::RUNNING);
}

}  // namespace
}  // namespace ramet::husk
