// The reconciler of a Sandbox whose VM has started: suspensions, rollbacks and moves.

#include "test/unit/operator/test_cluster.h"

namespace ramet::op {
namespace {

using namespace std::chrono_literals;

const Scenario kSuspendScenarios[] = {
    {"AndResume",
     [](TestCluster& c) {
       c.FromImage("it", R"("suspend": true)");
       EXPECT_EQ(c.State("it"), "Suspended Suspended");
       EXPECT_EQ(c.husk().last_suspend.keys().keys_size(), 0);
       c.Edit("it", R"("suspend": false)");
       EXPECT_EQ(c.CountVms(), 1);
     },
     "Running Running"},
    {"EncryptsWhatHoldsSecrets",
     [](TestCluster& c) {
       c.HolderOfSecrets("it");
       c.Edit("it", R"("suspend": true)");
       EXPECT_EQ(c.husk().last_suspend.keys().keys(0).size(), 32);
     },
     "Suspended Suspended"},
    {"ThatFailsIsRepeatedEveryFifteenSeconds",
     [](TestCluster& c) {
       c.FromImage("it");
       c.husk().failures["Suspend"] = Failure::DISK_FULL;
       c.Edit("it", R"("suspend": true)");
       Sleep(30s);
       EXPECT_EQ(c.State("it"), "Running DiskFull Stalled");
       EXPECT_EQ(c.husk().calls["Suspend"], 3);
       c.husk().failures.clear();
       Sleep(15s);
     },
     "Suspended Suspended"},
    {"AResumptionWithNoRoomHasNoDeadline",
     [](TestCluster& c) {
       c.FromImage("it", R"("suspend": true)");
       c.husk().failures["Resume"] = Failure::NO_CAPACITY;
       c.Edit("it", R"("suspend": false)");
       c.Skip(1h);
     },
     "Suspended NoCapacity Stalled", "could not be resumed"},
    {"WhenIdle",
     [](TestCluster& c) {
       c.FromImage("it", R"("idleTimeout": "10s")");
       EXPECT_EQ(c.husk().calls["Suspend"], 0);
       Sleep(10s);
       EXPECT_EQ(c.husk().last_suspend.idle_timeout_ms(), 10'000);
     },
     "Suspended Suspended", "It was idle"},
    {"WhenIdleLeavesItReadyIfThatFails",
     [](TestCluster& c) {
       c.husk().failures["Suspend"] = Failure::DISK_FULL;
       c.FromImage("it", R"("idleTimeout": "1s")");
     },
     "Running Running", "could not be suspended"},
};
INSTANTIATE_TEST_SUITE_P(Suspend, Reconciler, testing::ValuesIn(kSuspendScenarios),
                         testing::PrintToStringParamName());

const Scenario kRollbackScenarios[] = {
    {"HappensOnceForEachToken",
     [](TestCluster& c) {
       c.HolderOfSecrets("it");
       c.BranchOf("it", "saved", R"("secretInheritance": "inherit")");
       c.Annotate(kSandboxes, "it", kRollbackAnnotation, "saved/1");
       c.RestartOperator();
       EXPECT_EQ(c.husk().calls["Rollback"], 1);
       EXPECT_EQ(c.Field("it", "/status/rollback/failure"), "null");
       EXPECT_EQ(c.Field("it", "/status/branch"), "saved");
       EXPECT_THAT(c.EventsOf("it"), Contains("RolledBack"));
       c.Annotate(kSandboxes, "it", kRollbackAnnotation, "saved/2");
       EXPECT_EQ(c.husk().calls["Rollback"], 2);
     },
     "Running Running"},
    {"IsOnRecordBeforeItBegins",
     [](TestCluster& c) {
       c.FromImage("it");
       c.BranchOf("it", "saved");
       for (int call = 1; call <= 3; ++call) {
         c.KillOperatorAtCall(call);
         c.Annotate(kSandboxes, "it", kRollbackAnnotation, Cat("saved/", call));
         EXPECT_TRUE(c.operator_is_dead());
         if (c.husk().calls["Rollback"] == call) {
           EXPECT_EQ(c.State("it"), "Running RollingBack");
         }
         c.RestartOperator();
         EXPECT_EQ(c.husk().calls["Rollback"], call);
       }
     },
     "Running Running"},
    {"ThatIsReportedLateIsNotRefusedOnceItsBranchHasGone",
     [](TestCluster& c) {
       c.FromImage("it");
       c.BranchOf("it", "saved");
       c.husk().rollback_report_delay = 8s;
       c.Annotate(kSandboxes, "it", kRollbackAnnotation, "saved/1");
       c.Delete(kBranches, "saved");
       EXPECT_EQ(c.Field("it", "/status/rollback"), "null");
       Sleep(10s);
       EXPECT_EQ(c.husk().calls["Rollback"], 1);
       EXPECT_EQ(c.Field("it", "/status/rollback/request"), "saved/1");
       EXPECT_EQ(c.Field("it", "/status/rollback/failure"), "null");
     },
     "Running Running"},
    {"ThatIsRefusedChangesNoCondition",
     [](TestCluster& c) {
       c.FromImage("it");
       c.HolderOfSecrets("holder");
       c.BranchOf("holder", "secrets", R"("secretInheritance": "inherit")");
       c.BranchOf("absent", "unsaved");
       for (const auto& [request, reason] : {std::pair("no-token", "InvalidRequest"),
                                             {"absent/1", "SourceNotFound"},
                                             {"unsaved/1", "SourceNotReady"},
                                             {"secrets/1", "SecretInheritanceDenied"}}) {
         c.Annotate(kSandboxes, "it", kRollbackAnnotation, request);
         EXPECT_EQ(c.Field("it", "/status/rollback/failure/reason"), reason);
       }
       EXPECT_EQ(c.husk().calls["Rollback"], 0);
     },
     "Running Running"},
    {"WhoseHookFailsIsNotRepeated",
     [](TestCluster& c) {
       c.FromImage("it");
       c.BranchOf("it", "saved");
       c.husk().failures["Rollback"] = Failure::HOOK_FAILED;
       c.Annotate(kSandboxes, "it", kRollbackAnnotation, "saved/1");
       c.Skip(5min);
       EXPECT_EQ(c.Field("it", "/status/rollback/failure/reason"), "HookFailed");
       EXPECT_EQ(c.husk().calls["Rollback"], 1);
       EXPECT_THAT(c.EventsOf("it"), Contains("RollbackFailed"));
     },
     "Running Running"},
    {"WaitsForRoomUnlessItIsCalledOff",
     [](TestCluster& c) {
       c.FromImage("it");
       c.BranchOf("it", "saved");
       c.husk().failures["Rollback"] = Failure::NO_CAPACITY;
       c.Annotate(kSandboxes, "it", kRollbackAnnotation, "saved/1");
       EXPECT_EQ(c.State("it"), "Running NoCapacity");
       c.Annotate(kSandboxes, "it", kRollbackAnnotation, "");
       EXPECT_EQ(c.State("it"), "Running Running");
       c.Annotate(kSandboxes, "it", kRollbackAnnotation, "saved/2");
       c.husk().failures.clear();
       Sleep(20s);
       EXPECT_EQ(c.husk().vms.at(c.Uid("it")).rollback_token(), "saved/2");
     },
     "Running Running"},
};
INSTANTIATE_TEST_SUITE_P(Rollback, Reconciler, testing::ValuesIn(kRollbackScenarios),
                         testing::PrintToStringParamName());

const Scenario kDrainScenarios[] = {
    {"MovesAVmAndEndsWhenTheNodeIsEmpty",
     [](TestCluster& c) {
       c.FromImage("it");
       const std::string sentinel = c.Names(kube::kPods).at(0);
       c.AddNode();
       c.Drain(1);
       EXPECT_THAT(c.husk(1).vms, IsEmpty());
       EXPECT_EQ(c.CountVms(), 1);
       EXPECT_THAT(c.EventsOf("it"), Contains("Moved"));
       EXPECT_THAT(c.Names(kube::kPods), ElementsAre(testing::Ne(sentinel)));
     },
     "Running Running", "node-2"},
    {"LeavesASuspendedVmSuspended",
     [](TestCluster& c) {
       c.FromImage("it", R"("suspend": true)");
       c.AddNode().SetAvailable(0);
       c.Drain(1);
       EXPECT_EQ(c.Field("it", "/status/nodeName"), "node-2");
       EXPECT_EQ(c.husk(2).calls["Resume"], 0);
     },
     "Suspended Suspended"},
    {"WaitsForANodeWhoseHuskIsNoOlder",
     [](TestCluster& c) {
       c.FromImage("it");
       c.AddNode().SetRevision(husk::FIRST_RELEASE);
       c.Drain(1);
       EXPECT_THAT(c.Message("it"), HasSubstr("its husk is too old"));
       EXPECT_EQ(c.husk().calls["Suspend"], 0);
       c.husk(2).SetRevision(husk::Revision_MAX);
       Sleep(20s);
     },
     "Running Running", "node-2"},
    {"WithNowhereToGoHoldsItsSentinelUntilTheDeadline",
     [](TestCluster& c) {
       c.FromImage("it");
       const std::string sentinel = c.Names(kube::kPods).at(0);
       c.Drain(1);
       EXPECT_THAT(c.Message("it"), HasSubstr("being drained. No node can take it"));
       EXPECT_THAT(c.Names(kube::kPods), ElementsAre(StartsWith("ramet-placeholder"), sentinel));
       c.Skip(30min);
       EXPECT_THAT(c.Names(kube::kPods), testing::Not(Contains(sentinel)));
       EXPECT_EQ(c.husk().calls["Suspend"], 0);
     },
     "Running Running"},
    {"ResumesAVmThatCouldNotBeFetched",
     [](TestCluster& c) {
       c.FromImage("it");
       c.AddNode().failures["FetchVm"] = Failure::DISK_FULL;
       c.Drain(1);
       EXPECT_EQ(c.husk(2).calls["FetchVm"], 1);
       EXPECT_EQ(c.CountVms(), 1);
     },
     "Running Running", "disk is full"},
    {"CopiesBranchesAndForkPoints",
     [](TestCluster& c) {
       c.FromImage("source");
       c.BranchOf("source", "saved");
       c.From("Sandbox", "source", "it", R"("replicas": 0)");
       c.Delete("source");
       c.AddNode();
       c.Drain(1);
       EXPECT_TRUE(c.husk(2).branches.contains(c.Uid("saved")));
       c.husk(1).SetOnline(false);
       c.Edit("it", R"("replicas": 1)");
       EXPECT_EQ(c.Field("it-0", "/status/nodeName"), "node-2");
     },
     "Running Running"},
};
INSTANTIATE_TEST_SUITE_P(Drain, Reconciler, testing::ValuesIn(kDrainScenarios),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace ramet::op
