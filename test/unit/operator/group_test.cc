// The reconciler of a Sandbox with replicas.

#include "test/unit/operator/test_cluster.h"

namespace ramet::op {
namespace {

using namespace std::chrono_literals;

// The group "it", of the Sandbox "source".
void AddGroup(TestCluster& c, int replicas, std::string_view fields = "") {
  c.FromImage("source");
  c.From("Sandbox", "source", "it",
         Cat(R"("replicas": )", replicas, fields.empty() ? "" : ", ", fields));
}

void ScaleTo(TestCluster& c, int replicas) { c.Edit("it", Cat(R"("replicas": )", replicas)); }

// A Sandbox that is owned by the group "it", though no group has made it.
void Forge(TestCluster& c, const std::string& name, std::string_view labels,
           std::string_view spec) {
  c.Create(
      kSandboxes, name,
      Cat(R"({"metadata": {"labels": )", labels,
          R"(, "ownerReferences": [{"apiVersion": "ramet.dev/v1", "kind": "Sandbox", "name": "it", )",
          R"("controller": true, "uid": ")", c.Uid("it"), R"("}]}, "spec": )", spec, "}"));
}

const Scenario kGroupScenarios[] = {
    {"NeverReusesAnIndexOrReplacesADeletedChild",
     [](TestCluster& c) {
       AddGroup(c, 0);
       ScaleTo(c, 3);
       EXPECT_THAT(c.ChildrenOf("it"), ElementsAre("it-0", "it-1", "it-2"));
       ScaleTo(c, 2);
       EXPECT_THAT(c.ChildrenOf("it"), ElementsAre("it-0", "it-1"));
       c.Delete("it-0");
       c.Edit("it", R"("forkPointRetention": "Forever")");
       EXPECT_EQ(c.State("it"), "Running Running");
       EXPECT_EQ(c.Field("it", "/status/readyReplicas"), "1");
       ScaleTo(c, 3);
       EXPECT_THAT(c.ChildrenOf("it"), ElementsAre("it-1", "it-3", "it-4"));
       EXPECT_EQ(c.husk().starts.at("it-4").setup().index(), 4);
       EXPECT_EQ(c.Field("it-4", "/status/forkPoint/id"), c.Field("it", "/status/forkPoint/id"));
       EXPECT_EQ(c.husk().captures, 1);
       c.Delete("it");
       EXPECT_THAT(c.ChildrenOf("it"), IsEmpty());
       EXPECT_EQ(c.CountVms(), 1);
     },
     "Gone"},
    {"StartsWholeOrNotAtAll",
     [](TestCluster& c) {
       c.husk().failures["Boot it-1"] = Failure::HOOK_FAILED;
       AddGroup(c, 3);
       EXPECT_THAT(c.ChildrenOf("it"), IsEmpty());
       EXPECT_EQ(c.husk().vms.size(), 1);
     },
     "Failed HookFailed Stalled", "Child it-1"},
    {"KeepsItsChildrenWhenAScaleUpFails",
     [](TestCluster& c) {
       c.husk().failures["Boot it-2"] = Failure::HOOK_FAILED;
       AddGroup(c, 1);
       ScaleTo(c, 3);
       EXPECT_EQ(c.State("it"), "Running HookFailed Stalled");
       EXPECT_THAT(c.Message("it"), HasSubstr("Child it-2"));
       EXPECT_THAT(c.ChildrenOf("it"), ElementsAre("it-0"));
       EXPECT_EQ(c.State("it-0"), "Running Running");
       ScaleTo(c, 1);
     },
     "Running Running"},
    {"CannotGrowAfterItsRetention",
     [](TestCluster& c) {
       AddGroup(c, 1, R"("forkPointRetention": "0s")");
       EXPECT_EQ(c.Field("it", "/status/forkPoint/released"), "true");
       EXPECT_TRUE(c.husk().fork_points.at(c.Uid("it")).has_failure());
       ScaleTo(c, 2);
       EXPECT_THAT(c.ChildrenOf("it"), ElementsAre("it-0"));
     },
     "Running ForkPointLost Stalled", "forkPointRetention"},
    {"WaitsForATakenNameBeforeTheCapture",
     [](TestCluster& c) {
       c.From("Sandbox", "absent", "it-1");
       AddGroup(c, 2);
       EXPECT_EQ(c.State("it"), "Pending NameConflict");
       EXPECT_THAT(c.Message("it"), HasSubstr("it-1"));
       EXPECT_EQ(c.husk().captures, 0);
       c.Delete("it-1");
       EXPECT_THAT(c.ChildrenOf("it"), ElementsAre("it-0", "it-1"));
     },
     "Running Running"},
    {"NeverGivesUpAScaleUpThatWaits",
     [](TestCluster& c) {
       AddGroup(c, 1);
       c.From("Sandbox", "absent", "it-1");
       ScaleTo(c, 2);
       c.Skip(1h);
       EXPECT_EQ(c.State("it"), "Running NameConflict Stalled");
       EXPECT_EQ(c.State("it-0"), "Running Running");
       c.Delete("it-1");
       Sleep(15s);
       EXPECT_EQ(c.Field("it", "/status/readyReplicas"), "2");
     },
     "Running Running"},
    {"WaitsForRoomForItsChildrensObjects",
     [](TestCluster& c) {
       c.RefuseCreation(kSandboxes, Error{"exceeded quota", 403});
       AddGroup(c, 2);
       EXPECT_EQ(c.State("it"), "Starting Forbidden");
       c.RefuseCreation(kSandboxes, std::nullopt);
       Sleep(5s);
     },
     "Running Running"},
    {"FailsIfAChildIsInvalid",
     [](TestCluster& c) {
       c.RefuseCreation(kSandboxes, Error{"denied by a webhook", 400});
       AddGroup(c, 2);
     },
     "Failed Forbidden Stalled", "denied by a webhook"},
    {"KeepsItsOtherChildrenWhileOneIsMadeAgain",
     [](TestCluster& c) {
       c.husk().failures["Boot it-1"] = Failure::IDENTITY_TIMEOUT;
       AddGroup(c, 2);
       c.Skip(1h);
       EXPECT_EQ(c.State("it-0"), "Running Running");
       EXPECT_THAT(c.ConditionOf("it", "Ready"), StartsWith("False"));
       c.husk().failures.clear();
       Sleep(90s);
       EXPECT_EQ(c.husk().captures, 1);
     },
     "Running Running"},
    {"ShowsAChildThatFailsLater",
     [](TestCluster& c) {
       AddGroup(c, 2);
       husk::Vm vm = c.husk().vms.at(c.Uid("it-1"));
       vm.set_state(husk::Vm::ENDED);
       vm.mutable_failure()->set_reason(Failure::GUEST_EXITED);
       c.husk().Put(vm);
       Sleep(1s);
       EXPECT_EQ(c.State("it"), "Running GuestExited Stalled");
       c.Delete("it-1");
     },
     "Running Running"},
    {"SuspendsAndResumesItsChildren",
     [](TestCluster& c) {
       AddGroup(c, 2);
       c.Edit("it", R"("suspend": true)");
       for (const char* name : {"it", "it-0", "it-1"})
         EXPECT_EQ(c.State(name), "Suspended Suspended");
       c.Edit("it", R"("suspend": false)");
       EXPECT_EQ(c.CountVms(), 3);
     },
     "Running Running"},
    {"PassesOnItsNetworkAndItsEnd",
     [](TestCluster& c) {
       AddGroup(c, 1, R"("network": {"egress": [{"host": "a.example"}]})");
       c.Edit("it-0", R"("network": {"egress": [{"host": "own.example"}]})");
       c.Edit("it", R"("ttl": "1h")");
       EXPECT_EQ(c.Field("it-0", "/spec/network/egress/0/host"), "own.example");
       c.Edit("it", R"("network": {"egress": []})");
       EXPECT_EQ(c.Field("it-0", "/spec/network/egress"), "[]");
       c.Edit("it", R"("ttl": "1s")");
       EXPECT_EQ(c.Field("it", "/status/conditions/0/status"), "True");
       EXPECT_EQ(c.State("it-0"), "Terminated Expired");
       EXPECT_EQ(c.CountVms(), 1);
     },
     "Terminated Expired"},
    {"OfALongNameHasChildrenThatFitAndCanBeOrphaned",
     [](TestCluster& c) {
       const std::string name(62, 'g');
       c.FromImage("it");
       c.Create(kSandboxes, name, R"({"metadata": {"labels": {"tracked": "yes"}},
          "spec": {"source": {"fromSandbox": {"name": "it"}}, "replicas": 1}})");
       const std::string child = c.ChildrenOf(name).at(0);
       EXPECT_LE(child.size(), 63);
       EXPECT_EQ(c.Field(child, "/metadata/labels"),
                 Cat(R"({"ramet.dev/forked-from":"it","ramet.dev/group":")", name,
                     R"(","ramet.dev/index":"0"})"));
       const int writes = c.writes();
       c.RestartOperator();
       EXPECT_EQ(c.writes(), writes);
       c.Delete(kSandboxes, name, "Orphan");
       EXPECT_EQ(c.State(name), "Gone");
       EXPECT_EQ(c.State(child), "Running Running");
       EXPECT_EQ(c.CountVms(), 2);
     },
     "Running Running"},
    {"GivesAForgedChildNeitherItsForkPointNorItsOptIn",
     [](TestCluster& c) {
       c.HolderOfSecrets("source");
       c.From("Sandbox", "source", "it", R"("replicas": 1, "secretInheritance": "inherit")");
       EXPECT_EQ(c.Field("it-0", "/status/holdsSecrets"), "true");
       EXPECT_THAT(c.Field("it-0", "/status/conditions"), HasSubstr("ExplicitOptIn"));
       const std::string spec = c.Field("it-0", "/spec");
       c.Delete("it-0");
       for (const char* index : {"0", "1"}) {
         Forge(c, Cat("it-", index),
               Cat(R"({"ramet.dev/group": "it", "ramet.dev/index": ")", index, R"("})"), spec);
         EXPECT_EQ(c.State(Cat("it-", index)), "Failed NotInGroup Stalled");
       }
       ScaleTo(c, 2);
       EXPECT_EQ(c.Field("it", "/status/replicas"), "0");
       Forge(c, "it-x", R"({"ramet.dev/group": "it"})",
             R"({"source": {"fromSandbox": {"name": "source"}}})");
       EXPECT_EQ(c.State("it-x"), "Failed SecretInheritanceDenied Stalled Rejected");
       EXPECT_EQ(c.husk().captures, 1);
       EXPECT_EQ(c.CountVms(), 1);
     },
     "Running NameConflict"},
};
INSTANTIATE_TEST_SUITE_P(Group, Reconciler, testing::ValuesIn(kGroupScenarios),
                         testing::PrintToStringParamName());

// docs/performance.md says what each is for.
TEST(Group, CostsTheApiServerThreeRequestsForEachChild) {
  for (const int children : {1, 10, 100}) {
    TestCluster c;
    c.FromImage("source");
    c.requests().clear();
    c.From("Sandbox", "source", "it", Cat(R"("replicas": )", children));
    EXPECT_EQ(c.Field("it", "/status/readyReplicas"), Cat(children));
    c.requests().erase("leases");
    EXPECT_THAT(c.requests(), UnorderedElementsAre(testing::Pair("sandboxes", 1 + children),
                                                   testing::Pair("secrets", children),
                                                   testing::Pair("sandboxes/status", 3 + children),
                                                   testing::Pair("events", 2)));
  }
}

TEST(Group, StartsFromOneCaptureWhereverTheOperatorDies) {
  for (int call = 1;; ++call) {
    SCOPED_TRACE(call);
    TestCluster c(/*seed=*/call);
    c.FromImage("source");
    c.KillOperatorAtCall(call);
    c.From("Sandbox", "source", "it", R"("replicas": 3)");
    if (!c.operator_is_dead()) {
      EXPECT_GT(call, 15);
      break;
    }
    if (c.State("it") == "Running Running") {
      EXPECT_EQ(c.CountVms(), 4);
    }
    c.RestartOperator();
    EXPECT_EQ(c.State("it"), "Running Running");
    EXPECT_EQ(c.Field("it", "/status/forkSnapshotTaken"), "true");
    EXPECT_EQ(c.husk().captures, 1);
    EXPECT_EQ(c.CountVms(), 4);
    EXPECT_THAT(c.ChildrenOf("it"), ElementsAre("it-0", "it-1", "it-2"));
    for (const std::string& child : c.ChildrenOf("it"))
      EXPECT_EQ(c.husk().starts.at(child).fork_point(), c.Uid("it"));
  }
}

}  // namespace
}  // namespace ramet::op
