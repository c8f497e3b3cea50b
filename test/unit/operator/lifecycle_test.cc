// From outcomes to a Sandbox's phase and conditions.

#include "operator/sandbox/lifecycle.h"
#include "test/unit/results.h"

namespace ramet::op {
namespace {

using namespace std::chrono_literals;

const kube::Time kStart{1'800'000'000s};

// What kstatus, and so Flux and `kubectl wait`, makes of a status.
std::string Health(const Status& status, int64_t generation = 1) {
  if (status.observed_generation != generation || IsTrue(status, "Reconciling"))
    return "InProgress";
  if (IsTrue(status, "Stalled")) return "Failed";
  return IsTrue(status, "Ready") ? "Current" : "InProgress";
}

Verdict Record(const Outcome& outcome, Status& status, kube::Time now = kStart,
               int64_t generation = 1) {
  const Verdict verdict = Judge(SandboxRules(), outcome, now, status);
  ApplyVerdict(verdict, generation, now, status);
  return verdict;
}

// Of a Sandbox whose VM a husk has accepted.
Status StatusAfter(const std::vector<Reason>& reasons) {
  Status status;
  Advance(Trigger::kLaunched, status);
  for (const Reason reason : reasons) Record({reason, "message"}, status);
  return status;
}

TEST(ApplyVerdict, SetsThePhaseAndReadsRightToKstatus) {
  const std::tuple<std::vector<Reason>, Phase, const char*> rows[] = {
      {{}, Phase::kStarting, "InProgress"},
      {{Reason::kNoCapacity, Reason::kRunning}, Phase::kRunning, "Current"},
      {{Reason::kNoCapacity, Reason::kSuspended}, Phase::kSuspended, "Current"},
      {{Reason::kNoCapacity, Reason::kExpired}, Phase::kTerminated, "Current"},
      {{Reason::kRunning, Reason::kSuspending}, Phase::kRunning, "InProgress"},
      {{Reason::kRunning, Reason::kNameConflict}, Phase::kRunning, "InProgress"},
      {{Reason::kRunning, Reason::kRetrying}, Phase::kRunning, "InProgress"},
      {{Reason::kRunning, Reason::kUnchanged}, Phase::kRunning, "Current"},
      {{Reason::kStarting, Reason::kNodeLost}, Phase::kStarting, "Failed"},
      {{Reason::kStarting, Reason::kHookFailed}, Phase::kFailed, "Failed"},
      {{Reason::kStarting, Reason::kSecretInheritanceDenied}, Phase::kFailed, "Failed"},
      {{Reason::kNodeLost, Reason::kRetrying, Reason::kRunning}, Phase::kRunning, "Current"},
  };
  for (const auto& row : rows) {
    const auto& [reasons, phase, health] = row;
    EXPECT_EQ(StatusAfter(reasons).phase, phase) << &row - rows;
    EXPECT_EQ(Health(StatusAfter(reasons)), health) << &row - rows;
  }
}

TEST(Advance, LeavesAnEndOnlyToReviveAndNeverStartsAfreshAVmThatHasRun) {
  for (const Transition& transition : SandboxTransitions()) {
    for (const Reason end : {Reason::kExpired, Reason::kVmLost}) {
      Status status = StatusAfter({end});
      Advance(transition.trigger, status);
      const bool revived = transition.trigger == Trigger::kRevived && end != Reason::kExpired;
      EXPECT_EQ(status.phase, revived ? Phase::kStarting : StatusAfter({end}).phase);
    }
    for (const Reason up : {Reason::kRunning, Reason::kSuspended}) {
      Status status = StatusAfter({up});
      Advance(transition.trigger, status);
      EXPECT_GT(status.phase, Phase::kStarting);
    }
  }
}

TEST(ApplyVerdict, TheSameOutcomeLaterChangesNothing) {
  Status status = StatusAfter({});
  status.fork_point = ForkPoint{.holds_secrets = true};
  Record({Reason::kRunning, "m"}, status);
  const Status before = status;
  Record({Reason::kRunning, "m"}, status, kStart + 1h);
  EXPECT_EQ(status, before);
  EXPECT_EQ(FindCondition(status, "SecretsInherited")->reason, "ExplicitOptIn");
}

TEST(ApplyVerdict, AnErrorLeavesAnEditUnobservedAndTheVmReady) {
  Status status = StatusAfter({Reason::kRunning});
  Record(Error{"connection refused"}, status, kStart, /*generation=*/2);
  EXPECT_EQ(status.observed_generation, 1);
  EXPECT_TRUE(IsUsable(status));
}

TEST(ApplyVerdict, AnEditOfAnExpiredSandboxIsObserved) {
  Status status = StatusAfter({Reason::kRunning, Reason::kExpired});
  Record(Reason::kUnchanged, status, kStart, /*generation=*/2);
  EXPECT_EQ(Health(status, 2), "Current");
  EXPECT_FALSE(IsUsable(status));
}

TEST(Judge, AWaitIsOverdueFromTheTimeThatItStates) {
  Status status;
  const auto judge = [&](Reason reason, kube::Time now) {
    return Judge(SandboxRules(), {reason, "Missing."}, now, status);
  };
  const Verdict first = judge(Reason::kSecretNotFound, kStart);
  EXPECT_THAT(first.message, testing::HasSubstr(kube::FormatTime(kStart + 10min)));
  EXPECT_EQ(judge(Reason::kSecretNotFound, kStart + 10min - 1s).message, first.message);
  EXPECT_TRUE(judge(Reason::kSecretNotFound, kStart + 10min).overdue);
  EXPECT_EQ(judge(Reason::kSecretNotFound, kStart + 9000h).disposition, Disposition::kWait);
  EXPECT_FALSE(judge(Reason::kNoCapacity, kStart + 9000h).overdue);
}

TEST(Judge, AnAttemptInBetweenDoesNotMoveTheDeadline) {
  Status status;
  Record(Reason::kNoCapacity, status);
  Record(Reason::kStarting, status, kStart + 5min);
  EXPECT_TRUE(Record(Reason::kNoCapacity, status, kStart + 10min).overdue);
  EXPECT_EQ(Health(status), "Failed");
  EXPECT_EQ(status.phase, Phase::kPending);
}

TEST(EndOf, IsNeverWithoutBothParts) {
  EXPECT_EQ(EndOf(kube::FormatMicroTime(kStart), "1h30m"), kStart + 90min);
  EXPECT_EQ(EndOf(kube::FormatMicroTime(kStart), "Forever"), std::nullopt);
  EXPECT_EQ(EndOf("", "1s"), std::nullopt);
}

}  // namespace
}  // namespace ramet::op
