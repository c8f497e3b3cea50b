// What concerns all of the nodes: placement, quotas, sentinels and the sweep.

#include "test/unit/operator/test_cluster.h"

namespace ramet::op {
namespace {

using namespace std::chrono_literals;

void SetLimit(TestCluster& c, const std::string& what, const std::string& value) {
  c.Annotate(kube::kNamespaces, "default", "ramet.dev/max-" + what, value);
}

// A VM, a fork point, a Branch or a pool that belongs to no object.
template <typename Report>
Report Orphan(const char* id) {
  Report report;
  report.mutable_ref()->set_ns("default");
  report.mutable_ref()->set_id(id);
  return report;
}

const Scenario kPlacementScenarios[] = {
    {"PrefersTheNodeWithMostRoom",
     [](TestCluster& c) {
       c.AddNode().SetAvailable(int64_t{9} << 30);
       c.FromImage("it");
     },
     "Running Running", "node-2"},
    {"PrefersANodeThatHasTemplates",
     [](TestCluster& c) {
       c.husk(1).AddTemplates("default");
       c.AddNode().SetAvailable(int64_t{9} << 30);
       c.FromImage("it");
     },
     "Running Running", "node-1"},
    {"UnlessThatIsFarFuller",
     [](TestCluster& c) {
       c.husk(1).AddTemplates("default");
       c.AddNode().SetAvailable(int64_t{17} << 30);
       c.FromImage("it");
     },
     "Running Running", "node-2"},
    {"KeepsAForkWithItsSourceWhileItFits",
     [](TestCluster& c) {
       c.FromImage("source");
       c.AddNode().SetAvailable(int64_t{64} << 30);
       c.From("Sandbox", "source", "it");
     },
     "Running Running", "node-1"},
    {"TriesTheNextNodeIfAHuskHasNoRoom",
     [](TestCluster& c) {
       c.husk(1).errors["Start"] = {"no room", ENOSPC};
       c.AddNode();
       c.FromImage("it");
     },
     "Running Running", "node-2"},
    {"WaitsForDisk",
     [](TestCluster& c) {
       c.husk().SetAvailableDisk(int64_t{3} << 30);
       c.FromImage("it");
     },
     "Pending NoCapacity", "too little free disk"},
    {"GivesEachNodesReason",
     [](TestCluster& c) {
       c.Patch(kube::kNodes, "node-1", R"({"spec": {"unschedulable": true}})");
       c.AddNode().SetAvailable(0);
       c.AddNode().SetAvailable(0);
       c.AddNode().SetOnline(false);
       c.FromImage("it");
     },
     "Pending NoCapacity",
     "On 2 nodes: it has too little free memory. On 1 node: it is cordoned. On 1 node: its husk "
     "doesn't answer."},
    {"WaitsForASelectorWhichChildrenInherit",
     [](TestCluster& c) {
       c.FromImage("it", R"("nodeSelector": {"team": "a"})");
       EXPECT_EQ(c.State("it"), "Pending NoCapacity");
       EXPECT_THAT(c.Message("it"), HasSubstr("nodeSelector"));
       c.Patch(kube::kNodes, "node-1", R"({"metadata": {"labels": {"team": "a"}}})");
       c.From("Sandbox", "it", "group", R"("replicas": 1)");
       EXPECT_EQ(c.Field("group-0", "/status/nodeSelector/team"), "a");
     },
     "Running Running"},
};
INSTANTIATE_TEST_SUITE_P(Placement, Reconciler, testing::ValuesIn(kPlacementScenarios),
                         testing::PrintToStringParamName());

const Scenario kQuotaScenarios[] = {
    {"LeavesTheSourceAloneUntilAWholeGroupFits",
     [](TestCluster& c) {
       c.FromImage("source");
       SetLimit(c, "sandboxes", "3");
       c.From("Sandbox", "source", "it", R"("replicas": 4)");
       EXPECT_EQ(c.State("it"), "Pending QuotaExceeded");
       EXPECT_EQ(c.husk().captures, 0);
       c.Edit("it", R"("replicas": 2)");
       EXPECT_EQ(c.State("it"), "Running Running");
       c.Edit("it", R"("replicas": 3)");
       EXPECT_EQ(c.ChildrenOf("it").size(), 2);
     },
     "Running QuotaExceeded"},
    {"CountsSandboxesThatStartTogether",
     [](TestCluster& c) {
       SetLimit(c, "sandboxes", "0");
       for (const char* name : {"a", "b", "c", "d"}) c.FromImage(name);
       SetLimit(c, "sandboxes", "2");
       EXPECT_EQ(c.CountVms(), 2);
     },
     "Gone"},
    {"CountsSuspendedSandboxes",
     [](TestCluster& c) {
       SetLimit(c, "sandboxes", "1");
       c.FromImage("sleeper", R"("suspend": true)");
       c.FromImage("it");
     },
     "Pending QuotaExceeded"},
    {"LimitsAPoolWhoseMembersGiveWay",
     [](TestCluster& c) {
       c.FromImage("first");
       SetLimit(c, "sandboxes", "3");
       c.PoolOf(5, "it");
       Sleep(10s);
       EXPECT_THAT(c.Message("it"), HasSubstr("room for 2"));
       c.FromImage("second");
       EXPECT_EQ(c.State("second"), "Running Running");
       Sleep(10s);
     },
     "QuotaExceeded Stalled", "room for 1"},
};
INSTANTIATE_TEST_SUITE_P(Quota, Reconciler, testing::ValuesIn(kQuotaScenarios),
                         testing::PrintToStringParamName());

TEST(Quota, NamesTheLimitThatIsInTheWay) {
  for (const auto& [what, value, named] : {std::tuple("sandboxes", "1", "1 sandboxes"),
                                           {"cpus", " 1 ", "1 vCPUs"},
                                           {"memory", "1G", "of memory"},
                                           {"memory", "lots", "bad annotation"}}) {
    SCOPED_TRACE(named);
    TestCluster c;
    c.FromImage("source");
    SetLimit(c, what, value);
    c.From("Sandbox", "source", "it");
    EXPECT_EQ(c.State("it"), "Pending QuotaExceeded");
    EXPECT_THAT(c.Message("it"),
                testing::AllOf(HasSubstr(named), HasSubstr(Cat("ramet.dev/max-", what))));
    EXPECT_EQ(c.husk().captures, 0);
    SetLimit(c, what, "");
    EXPECT_EQ(c.State("it"), "Running Running");
  }
}

const Scenario kSentinelScenarios[] = {
    {"IsOnlyOnAnOccupiedNodeAndLastsAMinute",
     [](TestCluster& c) {
       c.AddNode();
       EXPECT_THAT(c.Names(kube::kPods), IsEmpty());
       c.FromImage("it");
       c.Delete("it");
       EXPECT_EQ(c.Names(kube::kPods).size(), 1);
       Sleep(1min);
       EXPECT_THAT(c.Names(kube::kPods), IsEmpty());
     },
     "Gone"},
    {"StaysForABranchUntilItsNodeIsLost",
     [](TestCluster& c) {
       c.FromImage("source");
       c.BranchOf("source", "it");
       c.Delete("source");
       c.Skip(2min);
       EXPECT_EQ(c.Names(kube::kPods).size(), 1);
       c.husk().SetOnline(false);
       Sleep(kNodeGrace + 3s);
       EXPECT_THAT(c.Names(kube::kPods), IsEmpty());
     },
     "BranchLost Stalled"},
    {"ACordonAloneMovesNothing",
     [](TestCluster& c) {
       c.FromImage("it");
       c.AddNode();
       c.Patch(kube::kNodes, "node-1", R"({"spec": {"unschedulable": true}})");
       EXPECT_EQ(c.husk(1).calls["Suspend"], 0);
     },
     "Running Running", "node-1"},
};
INSTANTIATE_TEST_SUITE_P(Sentinel, Reconciler, testing::ValuesIn(kSentinelScenarios),
                         testing::PrintToStringParamName());

const Scenario kSweepScenarios[] = {
    {"RemovesOnlyWhatHasNoObject",
     [](TestCluster& c) {
       c.FromImage("it");
       c.BranchOf("it", "saved");
       c.husk().Put(Orphan<husk::Vm>("vm"));
       c.husk().Put(Orphan<husk::ForkPoint>("fork-point"));
       c.husk().Put(Orphan<husk::Branch>("branch"));
       c.husk().Put(Orphan<husk::Pool>("pool"));
       Sleep(3s);
       EXPECT_THAT(c.husk().vms, ElementsAre(testing::Key(c.Uid("it"))));
       EXPECT_THAT(c.husk().branches, ElementsAre(testing::Key(c.Uid("saved"))));
       EXPECT_THAT(c.husk().fork_points, IsEmpty());
       EXPECT_THAT(c.husk().pools, IsEmpty());
       EXPECT_THAT(c.EventsOf("vm"), ElementsAre("OrphanReaped"));
     },
     "Running Running"},
    {"RemovesAStrayCopyOfAVm",
     [](TestCluster& c) {
       c.FromImage("it");
       c.AddNode().Put(c.husk(1).vms.at(c.Uid("it")));
       c.RestartOperator();
       EXPECT_THAT(c.husk(2).vms, IsEmpty());
     },
     "Running Running", "node-1"},
    {"KeepsAVmThatMovesBackWhileTheApiServerConfirmsThatItHasLeft",
     [](TestCluster& c) {
       c.FromImage("it");
       c.AddNode();
       c.DelayNextRead(20s);
       c.Drain(1);
       EXPECT_EQ(c.Field("it", "/status/nodeName"), "node-2");
       c.Patch(kube::kNodes, "node-1", R"({"spec": {"unschedulable": false}})");
       c.Drain(2);
       EXPECT_EQ(c.Field("it", "/status/nodeName"), "node-1");
       Sleep(30s);
       EXPECT_THAT(c.husk(2).vms, IsEmpty());
     },
     "Running Running", "node-1"},
    {"KeepsACopyWhileTheVmsOwnNodeIsAway",
     [](TestCluster& c) {
       c.FromImage("it");
       c.AddNode().Put(c.husk(1).vms.at(c.Uid("it")));
       c.husk(1).SetOnline(false);
       c.RestartOperator();
       Sleep(10s);
       EXPECT_EQ(c.husk(2).vms.size(), 1);
     },
     "Running Running", "node-1"},
    {"CleansANodeThatComesBack",
     [](TestCluster& c) {
       c.FromImage("it");
       c.husk().SetOnline(false);
       c.Delete("it");
       Sleep(kNodeGrace);
       c.husk().SetOnline(true);
       Sleep(3s);
       EXPECT_THAT(c.husk().vms, IsEmpty());
     },
     "Gone"},
    {"DropsTheTemplatesOfADeletedNamespace",
     [](TestCluster& c) {
       c.Create(kube::kNamespaces, "doomed", "{}");
       for (const char* ns : {"default", "doomed"}) c.husk().AddTemplates(ns);
       c.Delete(kube::kNamespaces, "doomed");
       EXPECT_THAT(c.husk().template_namespaces, ElementsAre("default"));
     },
     "Gone"},
};
INSTANTIATE_TEST_SUITE_P(Sweep, Reconciler, testing::ValuesIn(kSweepScenarios),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace ramet::op
