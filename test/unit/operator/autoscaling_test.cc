// Nodes that an autoscaler adds and takes.

#include "test/unit/operator/test_cluster.h"

namespace ramet::op {
namespace {

using namespace std::chrono_literals;

constexpr const char* kKarpentersTaint =
    R"({"spec": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}})";

std::vector<std::string> PodsOf(const TestCluster& c, const char* component) {
  std::vector<std::string> names = c.Names(kube::kPods);
  std::erase_if(
      names, [&](const std::string& name) { return !name.starts_with(Cat("ramet-", component)); });
  return names;
}

std::vector<std::string> RequestsOfPlaceholders(const TestCluster& c) {
  std::vector<std::string> requests;
  for (const std::string& name : PodsOf(c, "placeholder"))
    requests.push_back(c.Field(kube::kPods, name, "/spec/containers/0/resources/requests/memory"));
  return requests;
}

TEST(Autoscaling, EachSignThatANodeIsGoingMovesAllThatItHas) {
  for (const char* sign :
       {kKarpentersTaint, R"({"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler"}]}})",
        R"({"spec": {"taints": [{"key": "aws-node-termination-handler/spot-itn"}]}})",
        R"({"spec": {"taints": [{"key": "cloud.google.com/impending-node-termination"}]}})",
        R"({"status": {"conditions": [{"type": "Ready", "message": "node is shutting down"}]}})",
        R"({"metadata": {"finalizers": ["karpenter.sh/termination"]}})"}) {
    SCOPED_TRACE(sign);
    TestCluster c;
    c.FromImage("it");
    c.BranchOf("it", "saved");
    c.AddNode();
    c.Patch(kube::kNodes, "node-1", sign);
    if (c.Field(kube::kNodes, "node-1", "/metadata/finalizers") != "null")
      c.Delete(kube::kNodes, "node-1");
    Sleep(6s);
    EXPECT_EQ(c.State("it"), "Running Running");
    EXPECT_EQ(c.Field("it", "/status/nodeName"), "node-2");
    EXPECT_THAT(c.husk(1).vms, IsEmpty());
    EXPECT_TRUE(c.husk(2).branches.contains(c.Uid("saved")));
    // Karpenter waits for the first node's.
    ASSERT_EQ(PodsOf(c, "sentinel").size(), 1);
    EXPECT_EQ(c.Field(kube::kPods, PodsOf(c, "sentinel")[0], "/spec/nodeName"), "node-2");
  }
}

const Scenario kAutoscalingScenarios[] = {
    {"AnotherTaintMovesNothing",
     [](TestCluster& c) {
       c.FromImage("it");
       c.AddNode();
       c.Patch(kube::kNodes, "node-1", R"({"spec": {"taints": [{"key": "ramet.dev/kvm"}]}})");
     },
     "Running Running", "node-1"},
    {"AGuestWaitsOnAFullNodesDiskRatherThanEndWithItsOwn",
     [](TestCluster& c) {
       c.FromImage("it");
       c.AddNode().SetAvailable(0);
       c.husk(2).failures["Resume"] = Failure::NO_CAPACITY;
       c.Patch(kube::kNodes, "node-1", kKarpentersTaint);
       Sleep(10s);
       EXPECT_THAT(c.husk(1).vms, IsEmpty());
       EXPECT_EQ(c.CountVms(husk::Vm::SUSPENDED), 1);
       EXPECT_THAT(RequestsOfPlaceholders(c), ElementsAre("512Mi"));
       c.AddNode();
       Sleep(30s);
     },
     "Running Running", "node-3"},
    {"OneThatHasNoRoomToResumeAsksForANodeAndMovesThere",
     [](TestCluster& c) {
       c.FromImage("it", R"("suspend": true)");
       c.husk().SetAvailable(0);
       c.husk().failures["Resume"] = Failure::NO_CAPACITY;
       c.Edit("it", R"("suspend": false)");
       EXPECT_THAT(c.State("it"), HasSubstr("NoCapacity"));
       EXPECT_THAT(RequestsOfPlaceholders(c), ElementsAre("512Mi"));
       c.AddNode();
       Sleep(30s);
       EXPECT_THAT(PodsOf(c, "placeholder"), IsEmpty());
       EXPECT_THAT(c.husk(1).vms, IsEmpty());
     },
     "Running Running", "node-2"},
    {"ADrainWithNowhereToGoAsksForANode",
     [](TestCluster& c) {
       c.FromImage("it");
       c.Drain(1);
       EXPECT_THAT(RequestsOfPlaceholders(c), ElementsAre("512Mi"));
     },
     "Running Running", "being drained"},
    {"APlaceholderHasTheSizeAndTheSelectorAndGoesWithTheNeed",
     [](TestCluster& c) {
       c.FromImage("it", R"("nodeSelector": {"team": "a"}, "resources": {"memory": "2Gi"})");
       ASSERT_THAT(RequestsOfPlaceholders(c), ElementsAre("2Gi"));
       const std::string pod = PodsOf(c, "placeholder")[0];
       EXPECT_EQ(c.Field(kube::kPods, pod, "/spec/nodeSelector"), R"({"kvm":"true","team":"a"})");
       EXPECT_EQ(c.Field(kube::kPods, pod, "/spec/tolerations/0/key"), "kvm");
       c.RestartOperator();
       EXPECT_THAT(PodsOf(c, "placeholder"), ElementsAre(pod));
       c.Patch(kube::kNodes, "node-1", R"({"metadata": {"labels": {"team": "a"}}})");
       EXPECT_THAT(PodsOf(c, "placeholder"), IsEmpty());
     },
     "Running Running"},
    {"ThereIsOneForEachNodeThatIsNeeded",
     [](TestCluster& c) {
       c.Patch(kube::kNodes, "node-1", R"({"metadata": {"labels": {"kvm": "true"}}})");
       c.FromImage("source", R"("resources": {"memory": "8Gi"})");
       c.husk().SetAvailable(0);
       c.From("Sandbox", "source", "it", R"("replicas": 5)");
       // They reserve 40 GiB, and a node has 16.
       EXPECT_THAT(RequestsOfPlaceholders(c), ElementsAre("8Gi", "8Gi", "8Gi"));
       c.Delete("it");
       EXPECT_THAT(PodsOf(c, "placeholder"), IsEmpty());
     },
     "Gone"},
    {"OneOnAnEmptyNodeStillCountsAndOneOnAnOccupiedNodeIsReplaced",
     [](TestCluster& c) {
       c.FromImage("it", R"("resources": {"memory": "32Gi"})");
       const std::vector<std::string> first = PodsOf(c, "placeholder");
       ASSERT_EQ(first.size(), 1);
       c.Patch(kube::kPods, first[0], R"({"spec": {"nodeName": "node-1"}})");
       EXPECT_EQ(PodsOf(c, "placeholder"), first);
       c.FromImage("small");
       EXPECT_THAT(PodsOf(c, "placeholder"), ElementsAre(testing::Ne(first[0])));
     },
     "Pending NoCapacity"},
    {"NoneIsMadeForWhatNoNewNodeCouldTake",
     [](TestCluster& c) {
       c.FromImage("it", R"("nodeSelector": {"kubernetes.io/hostname": "node-9"})");
       c.FromImage("other", R"("nodeSelector": {"kvm": "false"})");
       EXPECT_THAT(c.Names(kube::kPods), IsEmpty());
     },
     "Pending NoCapacity"},
    {"TheLeaseOfADeletedNodeGoesOnceItsHuskHasLongBeenSilent",
     [](TestCluster& c) {
       c.AddNode().SetOnline(false);
       c.AddNode().SetOnline(false);
       for (const char* node : {"node-1", "node-2"}) c.Delete(kube::kNodes, node);
       Sleep(5min);
       EXPECT_THAT(c.Names(kube::kLeases), Contains("ramet-husk-node-2"));
       Sleep(7min);
       EXPECT_THAT(c.Names(kube::kLeases),
                   UnorderedElementsAre("ramet-husk-node-1", "ramet-husk-node-3", kLeaderLease));
     },
     "Gone"},
    {"AnAnnotationHasEvenAPendingSandboxDeleted",
     [](TestCluster& c) {
       c.FromImage("it", R"("nodeSelector": {"team": "a"})");
       c.Annotate(kSandboxes, "it", kDeleteAfterAnnotation, "1m");
       EXPECT_EQ(c.State("it"), "Pending NoCapacity");
       Sleep(1min);
     },
     "Gone"},
};
INSTANTIATE_TEST_SUITE_P(Autoscaling, Reconciler, testing::ValuesIn(kAutoscalingScenarios),
                         testing::PrintToStringParamName());

TEST(Scale, RequestsGrowWithTheSandboxesAndStopAtRest) {
  const auto requests_for = [](int nodes) {
    TestCluster c;
    for (int i = 1; i < nodes; ++i) c.AddNode();
    c.FromImage("source");
    c.requests().clear();
    c.From("Sandbox", "source", "it", Cat(R"("replicas": )", 20 * nodes));
    Sleep(20s);
    EXPECT_EQ(c.CountVms(), 20 * nodes + 1);
    c.requests().erase("leases");
    int total = 0;
    for (const auto& [resource, count] : std::exchange(c.requests(), {})) total += count;
    c.RestartOperator();
    Sleep(1min);
    c.requests().erase("leases");
    EXPECT_THAT(c.requests(), IsEmpty());
    return total;
  };
  const int few = requests_for(2);
  EXPECT_LE(requests_for(8), 4 * few * 5 / 4);
}

}  // namespace
}  // namespace ramet::op
