// The reconciler of a Sandbox that grows, stops, and boots again.

#include "test/unit/operator/test_cluster.h"

namespace ramet::op {
namespace {

using namespace std::chrono_literals;

void Panic(TestCluster& c, Failure::Reason reason = Failure::GUEST_EXITED) {
  husk::Vm vm = c.husk().vms.at(c.Uid("it"));
  vm.set_state(husk::Vm::ENDED);
  vm.mutable_failure()->set_reason(reason);
  vm.mutable_failure()->set_message("Kernel panic");
  vm.set_keeps_disks(true);
  c.husk().Put(vm);
  Sleep(1s);
}

void AskForRestart(TestCluster& c, const char* token = "1") {
  c.Annotate(kSandboxes, "it", kRestartAnnotation, token);
}

const Scenario kRestartScenarios[] = {
    {"ByPolicySaysSoAndBacksOff",
     [](TestCluster& c) {
       c.FromImage("it", R"("restartPolicy": "OnFailure")");
       Panic(c);
       EXPECT_THAT(c.ConditionOf("it", "Rebooted"), HasSubstr("Kernel panic"));
       EXPECT_THAT(c.EventsOf("it"), Contains("Rebooted"));
       Panic(c);
       EXPECT_EQ(c.State("it"), "Running Restarting");
       Sleep(10s);
       EXPECT_EQ(c.Field("it", "/status/reboot/count"), "2");
     },
     "Running Running"},
    {"WithNoPolicyKeepsTheDiskForABranchButNotAFork",
     [](TestCluster& c) {
       c.FromImage("it");
       Panic(c);
       Sleep(1h);
       EXPECT_EQ(c.Field("it", "/status/keepsDisk"), "true");
       c.BranchOf("it", "remains");
       EXPECT_EQ(c.State("remains"), "Saved");
       EXPECT_TRUE(c.husk().last_make_branch.capture().from_disks());
       c.From("Sandbox", "it", "fork");
       EXPECT_EQ(c.State("fork"), "Failed SourceTerminated Stalled");
     },
     "Failed GuestExited Stalled", "Its disk is kept"},
    {"OnRequestHappensOnceAndRevivesOneThatHasFailed",
     [](TestCluster& c) {
       c.FromImage("it");
       AskForRestart(c);
       Panic(c);
       EXPECT_EQ(c.State("it"), "Failed GuestExited Stalled");
       AskForRestart(c, "2");
       Sleep(1min);
       EXPECT_EQ(c.husk().calls["Restart"], 2);
       EXPECT_EQ(c.Field("it", "/status/finishTime"), "null");
     },
     "Running Running"},
    {"ThatMetAPassingTroubleIsRepeatedWithNoPolicy",
     [](TestCluster& c) {
       c.FromImage("it");
       AskForRestart(c);
       Panic(c, Failure::INTERNAL);
       Sleep(15s);
     },
     "Running Running"},
    {"WaitsForRoom",
     [](TestCluster& c) {
       c.FromImage("it", R"("restartPolicy": "Always")");
       c.husk().failures["Restart"] = Failure::NO_CAPACITY;
       Panic(c);
       Sleep(1min);
       EXPECT_EQ(c.State("it"), "Running NoCapacity");
       EXPECT_LE(c.husk().calls["Restart"], 6);
       c.husk().failures.clear();
       Sleep(20s);
     },
     "Running Running"},
    {"OfAnOldGuestIsRefused",
     [](TestCluster& c) {
       c.husk().SetRevision(husk::FIRST_RELEASE);
       c.FromImage("it");
       AskForRestart(c);
       EXPECT_EQ(c.Field("it", "/status/reboot/failure/reason"), "GuestTooOld");
     },
     "Running Running"},
    {"AKeptDiskGoesAtTheTtl",
     [](TestCluster& c) {
       c.FromImage("it", R"("ttl": "1m")");
       Panic(c);
       EXPECT_EQ(c.CountVms(husk::Vm::ENDED), 1);
       Sleep(1min);
       EXPECT_THAT(c.husk().vms, IsEmpty());
       AskForRestart(c);
       EXPECT_EQ(c.Field("it", "/status/reboot/failure/reason"), "InvalidRequest");
     },
     "Failed GuestExited Stalled"},
    {"AKeptDiskGoesWithItsSandbox",
     [](TestCluster& c) {
       c.FromImage("it");
       Panic(c);
       c.Delete("it");
       EXPECT_THAT(c.husk().vms, IsEmpty());
     },
     "Gone"},
};
INSTANTIATE_TEST_SUITE_P(Restart, Reconciler, testing::ValuesIn(kRestartScenarios),
                         testing::PrintToStringParamName());

constexpr const char* kOneGibibyte = R"("resources": {"memory": "1Gi"})";

std::string MemoryOf(const TestCluster& c, const char* name) {
  return c.Field(name, "/status/resources/memory");
}

const Scenario kGrowthScenarios[] = {
    {"WaitsForItsNodeAndItsQuotaAndStaysReady",
     [](TestCluster& c) {
       c.FromImage("it");
       c.Annotate(kube::kNamespaces, "default", "ramet.dev/max-memory", "1000Mi");
       c.husk().failures["Resize"] = Failure::NO_CAPACITY;
       c.Edit("it", kOneGibibyte);
       EXPECT_THAT(c.ConditionOf("it", "ResizePending"), StartsWith("True QuotaExceeded"));
       c.Annotate(kube::kNamespaces, "default", "ramet.dev/max-memory", "1Gi");
       Sleep(1min);
       EXPECT_THAT(c.ConditionOf("it", "ResizePending"), StartsWith("True NoCapacity"));
       EXPECT_EQ(c.State("it"), "Running Running");
       c.husk().failures.clear();
       Sleep(20s);
       EXPECT_EQ(MemoryOf(c, "it"), "1Gi");
       EXPECT_EQ(c.ConditionOf("it", "ResizePending"), "");
     },
     "Running Running"},
    {"OfCpusNeedsARestart",
     [](TestCluster& c) {
       c.FromImage("it");
       c.Edit("it", R"("resources": {"cpu": 2})");
       EXPECT_THAT(c.ConditionOf("it", "ResizePending"), StartsWith("True RestartRequired"));
       AskForRestart(c);
       EXPECT_EQ(c.Field("it", "/status/resources/cpu"), "2");
       EXPECT_EQ(c.ConditionOf("it", "ResizePending"), "");
     },
     "Running Running"},
    {"OfAGroupIsItsChildrens",
     [](TestCluster& c) {
       c.FromImage("source");
       c.From("Sandbox", "source", "it", R"("replicas": 2)");
       c.Edit("it", kOneGibibyte);
       EXPECT_EQ(MemoryOf(c, "it-1"), "1Gi");
       EXPECT_EQ(MemoryOf(c, "source"), "512Mi");
     },
     "Running Running"},
    {"OfAForkCountsBeforeItsSourceIsPaused",
     [](TestCluster& c) {
       c.FromImage("source");
       c.Annotate(kube::kNamespaces, "default", "ramet.dev/max-memory", "1Gi");
       c.From("Sandbox", "source", "it", kOneGibibyte);
       EXPECT_EQ(c.husk().captures, 0);
     },
     "Pending QuotaExceeded"},
    {"OfAForkCountsInItsPlacement",
     [](TestCluster& c) {
       c.FromImage("source");
       c.From("Sandbox", "source", "it", R"("resources": {"memory": "32Gi"})");
     },
     "Pending NoCapacity"},
    {"IsNeverNegative",
     [](TestCluster& c) {
       c.FromImage("source", kOneGibibyte);
       c.From("Sandbox", "source", "it", R"("resources": {"memory": "512Mi"})");
       EXPECT_EQ(c.husk().captures, 0);
     },
     "Failed InvalidRequest Stalled", "can't shrink"},
    {"OfAnOldGuestIsRefused",
     [](TestCluster& c) {
       c.husk().SetRevision(husk::FIRST_RELEASE);
       c.FromImage("it");
       c.Edit("it", kOneGibibyte);
       EXPECT_THAT(c.ConditionOf("it", "ResizePending"), StartsWith("True GuestTooOld"));
     },
     "Running Running"},
};
INSTANTIATE_TEST_SUITE_P(Growth, Reconciler, testing::ValuesIn(kGrowthScenarios),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace ramet::op
