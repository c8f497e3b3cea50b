// The reconciler of a Sandbox with a checkpoint policy: its checkpoints, and coming back from one.

#include "test/unit/operator/test_cluster.h"

namespace ramet::op {
namespace {

using namespace std::chrono_literals;

constexpr const char* kPolicy = R"("checkpoint": {"interval": "10s"})";
constexpr const char* kRegistryPolicy =
    R"("checkpoint": {"interval": "10s", "repository": "registry/saves"})";

// The Sandbox "it" on node-1, with a checkpoint on node-2.
void Protect(TestCluster& c) {
  c.FromImage("it", kPolicy);
  c.AddNode();
  Sleep(5s);
  ASSERT_THAT(c.ConditionOf("it", "Checkpointed"), StartsWith("True Saved"));
}

std::string LatestUid(const TestCluster& c) {
  return c.Field("it", "/status/checkpoint/branchUID");
}

const Scenario kCheckpointScenarios[] = {
    {"EachReplacesTheLastOnceItIsOnAnotherNode",
     [](TestCluster& c) {
       Protect(c);
       for (int second = 0; second < 60; ++second) {
         Sleep(1s);
         EXPECT_TRUE(c.husk(2).branches.contains(LatestUid(c)));
         EXPECT_LE(c.Names(kBranches).size(), 2);
       }
       EXPECT_THAT(c.husk(1).captures, testing::AllOf(testing::Ge(6), testing::Le(8)));
       c.Delete("it");
       EXPECT_THAT(c.Names(kBranches), IsEmpty());
       EXPECT_THAT(c.husk(2).branches, IsEmpty());
     },
     "Gone"},
    {"WithNoOtherNodeSaysSoAndStaysReady",
     [](TestCluster& c) {
       c.FromImage("it", kPolicy);
       Sleep(1min);
       EXPECT_THAT(c.ConditionOf("it", "Checkpointed"), StartsWith("False NoCapacity"));
       EXPECT_THAT(c.EventsOf("it"), UnorderedElementsAre("Running", "CheckpointFailed"));
     },
     "Running Running"},
    {"ASafeOneIsKeptWhileItsRegistryIsDown",
     [](TestCluster& c) {
       c.FromImage("it", kRegistryPolicy);
       EXPECT_THAT(c.ConditionOf("it", "Checkpointed"),
                   HasSubstr("at registry/saves:it-checkpoint-"));
       const std::string safe = LatestUid(c);
       c.husk().failures["PublishBranch"] = Failure::REGISTRY_FAILED;
       Sleep(1min);
       EXPECT_THAT(c.ConditionOf("it", "Checkpointed"), StartsWith("False RegistryFailed"));
       EXPECT_EQ(LatestUid(c), safe);
       c.husk().failures.clear();
       Sleep(15s);
       EXPECT_THAT(c.ConditionOf("it", "Checkpointed"), StartsWith("True"));
       EXPECT_NE(LatestUid(c), safe);
     },
     "Running Running"},
    {"ASuspendedSandboxNeedsOnlyOneMore",
     [](TestCluster& c) {
       Protect(c);
       c.Edit("it", R"("suspend": true)");
       const int captures = c.husk().captures;
       Sleep(2min);
       EXPECT_EQ(c.husk().captures, captures + 1);
     },
     "Suspended Suspended"},
    {"GoWithTheirPolicy",
     [](TestCluster& c) {
       Protect(c);
       c.Edit("it", R"("checkpoint": null)");
       EXPECT_THAT(c.Names(kBranches), IsEmpty());
       EXPECT_EQ(c.ConditionOf("it", "Checkpointed"), "");
     },
     "Running Running"},
    {"AGroupsPolicyIsItsChildrens",
     [](TestCluster& c) {
       c.FromImage("source");
       c.From("Sandbox", "source", "it", Cat(kRegistryPolicy, R"(, "replicas": 2)"));
       for (const char* child : {"it-0", "it-1"})
         EXPECT_THAT(c.ConditionOf(child, "Checkpointed"), StartsWith("True"));
     },
     "Running Running"},
};
INSTANTIATE_TEST_SUITE_P(Checkpoints, Reconciler, testing::ValuesIn(kCheckpointScenarios),
                         testing::PrintToStringParamName());

const Scenario kFailoverScenarios[] = {
    {"LeavesASilentNodeWhoseCopyGoesWhenItReturns",
     [](TestCluster& c) {
       Protect(c);
       const std::string instant = c.Field("it", "/status/checkpoint/time");
       const std::string checkpoint = LatestUid(c);
       c.husk(1).SetOnline(false);
       Sleep(55s);
       EXPECT_EQ(c.State("it"), "Running NodeLost Stalled");
       Sleep(10s);
       EXPECT_EQ(c.husk(2).starts.at("it").branch().id(), checkpoint);
       EXPECT_THAT(c.ConditionOf("it", "Restored"),
                   testing::AllOf(StartsWith("True NodeLost"), HasSubstr(instant)));
       EXPECT_THAT(c.EventsOf("it"), Contains("Restored"));
       c.husk(1).SetOnline(true);
       Sleep(2s);
       EXPECT_THAT(c.husk(1).vms, IsEmpty());
     },
     "Running Running", "node-2"},
    {"OutlivesRebootsOfItsOnlyNode",
     [](TestCluster& c) {
       c.FromImage("it", kPolicy);
       for (const char* count : {"1", "2"}) {
         c.husk().Reboot();
         Sleep(5s);
         EXPECT_EQ(c.Field("it", "/status/failover/count"), count);
       }
       EXPECT_THAT(c.ConditionOf("it", "Restored"), StartsWith("True VMLost"));
     },
     "Running Running"},
    {"PullsItsCheckpointWhenItsNodeIsDeleted",
     [](TestCluster& c) {
       c.FromImage("it", kRegistryPolicy);
       c.husk(1).SetOnline(false);
       c.AddNode();
       c.Delete(kube::kNodes, "node-1");
       Sleep(kNodeGrace);
       EXPECT_EQ(c.husk(2).starts.at("it").failover().count(), 1);
     },
     "Running Running", "node-2"},
    {"WaitsForAHuskWhoseKubeletIsAlive",
     [](TestCluster& c) {
       Protect(c);
       c.Patch(kube::kNodes, "node-1",
               R"({"status": {"conditions": [{"type": "Ready", "status": "True"}]}})");
       c.husk(1).SetOnline(false);
       Sleep(3min);
       EXPECT_EQ(c.husk(2).calls["Start"], 0);
     },
     "Running NodeLost Stalled"},
    {"IsCalledOffIfTheOldVmTurnsUpFirst",
     [](TestCluster& c) {
       Protect(c);
       c.husk(2).boot_time = 30s;
       c.husk(1).SetOnline(false);
       Sleep(65s);
       EXPECT_EQ(c.State("it"), "Running Restoring");
       c.husk(1).SetOnline(true);
       Sleep(5s);
       EXPECT_THAT(c.husk(2).vms, IsEmpty());
       EXPECT_EQ(c.Field("it", "/status/failover"), "null");
     },
     "Running Running", "node-1"},
    {"IsNeverGivenUp",
     [](TestCluster& c) {
       Protect(c);
       c.husk(2).SetRevision(husk::FIRST_RELEASE);
       c.husk(1).SetOnline(false);
       Sleep(70s);
       EXPECT_THAT(c.Message("it"), HasSubstr("its husk is too old"));
       c.husk(2).failures["Boot"] = Failure::SNAPSHOT_INCOMPATIBLE;
       c.husk(2).SetRevision(husk::Revision_MAX);
       Sleep(5s);
       EXPECT_EQ(c.State("it"), "Running SnapshotIncompatible Stalled");
       c.husk(2).failures.clear();
       Sleep(20s);
     },
     "Running Running", "node-2"},
};
INSTANTIATE_TEST_SUITE_P(Failover, Reconciler, testing::ValuesIn(kFailoverScenarios),
                         testing::PrintToStringParamName());

husk::Fence FenceOn(TestCluster& c, int node) { return c.husk(node).vms.begin()->second.fence(); }

void ReportFence(TestCluster& c, int node, husk::Fence::State state) {
  husk::Vm vm = c.husk(node).vms.begin()->second;
  vm.mutable_fence()->set_state(state);
  if (state == husk::Fence::UNCONFIRMED) vm.mutable_fence()->set_lapses(vm.fence().lapses() + 1);
  c.husk(node).Put(vm);
}

const Scenario kFenceScenarios[] = {
    {"FollowsThePolicy",
     [](TestCluster& c) {
       Protect(c);
       EXPECT_EQ(FenceOn(c, 1).after_ms(), 60'000);
       c.Edit("it", R"("checkpoint": {"interval": "10s", "failoverAfter": "5m"})");
       EXPECT_EQ(FenceOn(c, 1).after_ms(), 300'000);
       c.Edit("it", R"("checkpoint": null)");
       EXPECT_EQ(FenceOn(c, 1).after_ms(), 0);
     },
     "Running Running"},
    {"OpensWhileTheFirstVmIsStillStarting",
     [](TestCluster& c) {
       c.husk().boot_time = 1min;
       c.FromImage("it", kPolicy);
       EXPECT_EQ(c.husk().starts["it"].fence_after_ms(), 60'000);
       EXPECT_EQ(FenceOn(c, 1).state(), husk::Fence::OPEN);
     },
     "Starting Starting"},
    {"IsNotAskedOfAnEarlierHusk",
     [](TestCluster& c) {
       c.husk().SetRevision(husk::FAILOVER_AND_RATE_LIMITS);
       Protect(c);
       EXPECT_EQ(c.husk().calls["SetFence"], 0);
       c.husk().SetRevision(husk::FENCES);
       Sleep(15s);
       EXPECT_EQ(FenceOn(c, 1).after_ms(), 60'000);
     },
     "Running Running"},
    {"IsReportedWhileTheLeaseHasLapsedAndThenOpened",
     [](TestCluster& c) {
       Protect(c);
       ReportFence(c, 1, husk::Fence::LAPSED);
       Sleep(3min);
       EXPECT_EQ(c.State("it"), "Running NodeLost Stalled");
       EXPECT_THAT(c.Message("it"), HasSubstr("has fenced the VM"));
       ReportFence(c, 1, husk::Fence::UNCONFIRMED);
       Sleep(2s);
       EXPECT_EQ(FenceOn(c, 1).state(), husk::Fence::OPEN);
     },
     "Running Running", "node-1"},
    {"IsNeverOpenedForACopyThatHasBeenReplaced",
     [](TestCluster& c) {
       Protect(c);
       c.husk(1).SetOnline(false);
       Sleep(65s);
       EXPECT_EQ(FenceOn(c, 2).state(), husk::Fence::OPEN);
       const int calls = c.husk(1).calls["SetFence"];
       ReportFence(c, 1, husk::Fence::UNCONFIRMED);
       c.husk(1).SetOnline(true);
       Sleep(2s);
       EXPECT_EQ(c.husk(1).calls["SetFence"], calls);
       EXPECT_THAT(c.husk(1).vms, IsEmpty());
     },
     "Running Running", "node-2"},
    {"IsOpenedForTheOldVmAloneIfTheFailoverIsCalledOff",
     [](TestCluster& c) {
       Protect(c);
       c.husk(2).boot_time = 30s;
       c.husk(1).SetOnline(false);
       Sleep(65s);
       EXPECT_EQ(FenceOn(c, 2).state(), husk::Fence::UNCONFIRMED);
       ReportFence(c, 1, husk::Fence::UNCONFIRMED);
       c.husk(1).on_call = [&c] { EXPECT_NE(c.State("it"), "Running Restoring"); };
       c.husk(1).SetOnline(true);
       Sleep(5s);
       EXPECT_EQ(FenceOn(c, 1).state(), husk::Fence::OPEN);
       EXPECT_EQ(c.husk(2).calls["SetFence"], 0);
     },
     "Running Running", "node-1"},
    {"IsWaitedForWhileASilentHuskRenewsItsLease",
     [](TestCluster& c) {
       Protect(c);
       c.husk(1).SetOnline(false);
       for (int renewal = 0; renewal < 18; ++renewal) {
         Sleep(10s);
         c.RenewLease(1);
       }
       Sleep(55s);
       EXPECT_EQ(c.husk(2).calls["Start"], 0);
       Sleep(10s);
     },
     "Running Running", "node-2"},
};
INSTANTIATE_TEST_SUITE_P(Fence, Reconciler, testing::ValuesIn(kFenceScenarios),
                         testing::PrintToStringParamName());

TEST(Fence, KeepsAFirstVmThatNoStatusNamesFromServing) {
  int strays = 0;
  for (int call = 1; call < 8; ++call) {
    SCOPED_TRACE(call);
    TestCluster c(/*seed=*/call);
    c.KillOperatorAtCall(call);
    c.FromImage("it", kPolicy);
    c.husk(1).SetOnline(false);
    c.AddNode();
    c.RestartOperator();
    Sleep(2min);
    if (c.husk(1).vms.empty() || c.husk(2).vms.empty()) continue;
    ++strays;
    EXPECT_EQ(FenceOn(c, 1).state(), husk::Fence::UNCONFIRMED);
    EXPECT_EQ(FenceOn(c, 2).state(), husk::Fence::OPEN);
    c.husk(1).SetOnline(true);
    Sleep(5s);
    EXPECT_EQ(c.husk(1).calls["SetFence"], 0);
    EXPECT_EQ(c.CountVms(), 1);
    EXPECT_EQ(c.State("it"), "Running Running");
  }
  EXPECT_GT(strays, 0);
}

TEST(Failover, HappensOnceWhereverTheOperatorDies) {
  for (int call = 1; call < 10; ++call) {
    SCOPED_TRACE(call);
    TestCluster c(/*seed=*/call);
    Protect(c);
    c.husk(1).SetOnline(false);
    Sleep(58s);
    c.KillOperatorAtCall(call);
    Sleep(20s);
    ASSERT_TRUE(c.operator_is_dead());
    c.RestartOperator();
    Sleep(70s);
    c.husk(1).SetOnline(true);
    Sleep(5s);
    EXPECT_EQ(c.State("it"), "Running Running");
    EXPECT_EQ(c.Field("it", "/status/failover/count"), "1");
    EXPECT_EQ(c.husk(2).calls["Start"], 1);
    EXPECT_EQ(c.CountVms(), 1);
  }
}

}  // namespace
}  // namespace ramet::op
