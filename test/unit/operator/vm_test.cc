// The reconciler of a Sandbox that is one VM: its start, its end and its deletion.

#include "test/unit/operator/test_cluster.h"

namespace ramet::op {
namespace {

using namespace std::chrono_literals;

constexpr const char* kNamespaceAuthority = "ramet-egress-authority";

const Scenario kStartScenarios[] = {
    {"RunsAnImage",
     [](TestCluster& c) {
       c.FromImage("it");
       EXPECT_EQ(c.husk().starts.at("it").image().reference(), "busybox");
       EXPECT_EQ(c.Field("it", "/metadata/finalizers/0"), kFinalizer);
       EXPECT_THAT(c.Names(kube::kSecrets),
                   ElementsAre(c.Field("it", "/status/tokenSecretName"), kNamespaceAuthority));
       EXPECT_THAT(c.EventsOf("it"), ElementsAre("Running"));
     },
     "Running Running", "node-1"},
    {"ReportsASlowStart",
     [](TestCluster& c) {
       c.husk().boot_time = 1min;
       c.FromImage("it");
     },
     "Starting Starting", "image busybox"},
    {"ReportsHowFarAPullHasCome",
     [](TestCluster& c) {
       c.husk().boot_time = 1min;
       c.FromImage("it");
       husk::Vm vm = c.husk().vms.begin()->second;
       vm.set_pull_progress("unpacking, 1 of 2 MiB");
       c.husk().Put(vm);
       Sleep(1s);
     },
     "Starting Starting", "image busybox: unpacking, 1 of 2 MiB."},
    {"AFailedPullIsFinal",
     [](TestCluster& c) {
       c.husk().failures["Boot"] = Failure::IMAGE_PULL_FAILED;
       c.FromImage("it");
       EXPECT_THAT(c.husk().vms, IsEmpty());
       EXPECT_EQ(c.husk().calls["Start"], 1);
     },
     "Failed ImagePullFailed Stalled", "Image busybox"},
    {"ARequestThatTheHuskRefusesIsFinal",
     [](TestCluster& c) {
       c.husk().errors["Start"] = {"bad volume", EINVAL};
       c.FromImage("it");
     },
     "Failed StartFailed Stalled", "bad volume"},
    {"ABrokenCallIsRepeated",
     [](TestCluster& c) {
       c.husk().errors["Start"] = {"connection reset"};
       c.FromImage("it");
       EXPECT_EQ(c.State("it"), "Pending Retrying");
       c.husk().errors.clear();
       Sleep(10s);
     },
     "Running Running"},
    {"AVmThatFoundNoRoomIsStartedAgain",
     [](TestCluster& c) {
       c.husk().failures["Boot"] = Failure::NO_CAPACITY;
       c.FromImage("it");
       EXPECT_EQ(c.State("it"), "Pending NoCapacity");
       c.husk().failures.clear();
       Sleep(10s);
       EXPECT_EQ(c.husk().calls["Start"], 2);
     },
     "Running Running"},
    {"AMissingSourceAndSecretAreWaitedFor",
     [](TestCluster& c) {
       c.From("Sandbox", "holder", "it", R"("secretInheritance": "inherit")");
       EXPECT_EQ(c.State("it"), "Pending SourceNotFound");
       EXPECT_THAT(c.Message("it"), HasSubstr("Sandbox holder"));
       c.FromImage(
           "holder",
           R"("secretFiles": [{"path": "/k", "secretKeyRef": {"name": "late", "key": "k"}}])");
       EXPECT_EQ(c.State("holder"), "Pending SecretNotFound");
       EXPECT_THAT(c.Message("holder"), HasSubstr("Secret late"));
       c.Create(kube::kSecrets, "late", R"({"stringData": {"k": "arrived"}})");
       EXPECT_EQ(c.husk().starts.at("holder").setup().secret_files(0).contents(), "arrived");
     },
     "Running Running"},
    {"ALongWaitIsStalledAndGoesOn",
     [](TestCluster& c) {
       c.From("Sandbox", "absent", "it");
       c.Skip(9min);
       EXPECT_EQ(c.State("it"), "Pending SourceNotFound");
       EXPECT_THAT(c.EventsOf("it"), ElementsAre("SourceNotFound"));
       c.Skip(24h);
       EXPECT_EQ(c.State("it"), "Pending SourceNotFound Stalled");
       EXPECT_THAT(c.Message("it"), HasSubstr("Still waiting"));
       c.FromImage("absent");
     },
     "Running Running"},
    {"PassesOnItsRateLimitsToAHuskThatKnowsThem",
     [](TestCluster& c) {
       c.husk().SetRevision(husk::FIRST_RELEASE);
       c.FromImage("it", R"("rateLimits": {"diskBytesPerSecond": "1M",
           "diskOperationsPerSecond": 50, "networkBytesPerSecond": 65536})");
       EXPECT_THAT(c.Message("it"), HasSubstr("its husk is too old"));
       c.husk().SetRevision(husk::Revision_MAX);
       Sleep(3s);
       const husk::RateLimits& limits = c.husk().starts.at("it").rate_limits();
       EXPECT_EQ(limits.disk_bytes_per_second(), 1'000'000);
       EXPECT_EQ(limits.disk_operations_per_second(), 50);
       EXPECT_EQ(limits.network_bytes_per_second(), 65'536);
     },
     "Running Running"},
    {"ARefusedTokenIsWaitedFor",
     [](TestCluster& c) {
       c.FromImage("first");
       c.RefuseCreation(kube::kSecrets, Error{"exceeded quota", 403});
       c.FromImage("it");
     },
     "Starting Forbidden", "exceeded quota"},
    {"ARefusedAuthorityIsWaitedFor",
     [](TestCluster& c) {
       c.RefuseCreation(kube::kSecrets, Error{"exceeded quota", 403});
       c.FromImage("it");
     },
     "Pending Forbidden", "exceeded quota"},
    {"AnEditOfItsNetworkReachesTheHusk",
     [](TestCluster& c) {
       c.FromImage("it");
       c.Edit("it", R"("network": {"egress": [{"host": "a.example"}]})");
       EXPECT_EQ(c.husk().last_egress.egress().rules(0).host(), "a.example");
       EXPECT_EQ(c.Field("it", "/status/observedGeneration"), "2");
     },
     "Running Running"},
};
INSTANTIATE_TEST_SUITE_P(Start, Reconciler, testing::ValuesIn(kStartScenarios),
                         testing::PrintToStringParamName());

TEST(Start, IsRepeatedWithBackOffForAsLongAsItsCauseMayPass) {
  for (const auto& [failure, reason] : {std::pair(Failure::NO_CAPACITY, "NoCapacity"),
                                        {Failure::REGISTRY_FAILED, "RegistryFailed"},
                                        {Failure::IDENTITY_TIMEOUT, "IdentityResetFailed"},
                                        {Failure::DISK_FULL, "DiskFull"},
                                        {Failure::KEY_NOT_FOUND, "SecretNotFound"},
                                        {Failure::INTERNAL, "InternalError"}}) {
    SCOPED_TRACE(reason);
    TestCluster c;
    c.husk().failures["Boot"] = failure;
    c.FromImage("it");
    EXPECT_EQ(c.State("it"), Cat("Pending ", reason));
    Sleep(11min);
    EXPECT_THAT(c.EventsOf("it"), testing::Each(reason));
    EXPECT_THAT(c.husk().calls["Start"], testing::AllOf(testing::Gt(10), testing::Lt(30)));
    c.husk().failures.clear();
    Sleep(90s);
    EXPECT_EQ(c.State("it"), "Running Running");
    EXPECT_EQ(c.Field("it", "/status/waiting"), "null");
  }
}

TEST(Stall, IsAConditionAndAnEventUntilThereIsRoom) {
  for (const auto& [stall, reason] :
       {std::pair(Failure::DISK_FULL, "DiskFull"), {Failure::NO_CAPACITY, "NodeMemoryFull"}}) {
    TestCluster c;
    c.FromImage("it");
    husk::Vm vm = c.husk().vms.at(c.Uid("it"));
    vm.mutable_stall()->set_reason(stall);
    c.husk().Put(vm);
    Sleep(1s);
    EXPECT_EQ(c.State("it"), Cat("Running ", reason));
    EXPECT_THAT(c.EventsOf("it"), Contains(reason));
    c.Skip(1h);
    EXPECT_EQ(c.State("it"), Cat("Running ", reason, " Stalled"));
    vm.clear_stall();
    c.husk().Put(vm);
    Sleep(1s);
    EXPECT_EQ(c.State("it"), "Running Running");
  }
}

const Scenario kEndScenarios[] = {
    {"ASilentNodeIsWaitedForUntilItIsDeleted",
     [](TestCluster& c) {
       c.FromImage("it");
       c.husk().SetOnline(false);
       Sleep(1s);
       c.Skip(24h);
       EXPECT_EQ(c.State("it"), "Running NodeLost Stalled");
       c.Delete(kube::kNodes, "node-1");
     },
     "Failed VMLost Stalled", "Node node-1 has been deleted"},
    {"ADeletedNodeWhoseHuskAnswersLosesNothing",
     [](TestCluster& c) {
       c.FromImage("it");
       c.Delete(kube::kNodes, "node-1");
       c.Skip(1h);
     },
     "Running Running"},
    {"ANodeThatComesBackRecovers",
     [](TestCluster& c) {
       c.FromImage("it");
       c.husk().SetOnline(false);
       Sleep(kNodeGrace - 1s);
       EXPECT_EQ(c.State("it"), "Running Running");
       Sleep(2s);
       EXPECT_EQ(c.State("it"), "Running NodeLost Stalled");
       EXPECT_LT(c.husk().calls["Watch"], 50);
       c.husk().SetOnline(true);
       Sleep(2s);
     },
     "Running Running"},
    {"ALostVmIsNeverStartedAgain",
     [](TestCluster& c) {
       c.FromImage("it");
       c.husk().Reboot();
       Sleep(5s);
       EXPECT_EQ(c.husk().calls["Start"], 1);
     },
     "Failed VMLost Stalled", "node-1"},
    {"ItsTtlEndsTheVmAndKeepsTheObject",
     [](TestCluster& c) {
       c.FromImage("it", R"("ttl": "10s")");
       EXPECT_EQ(c.CountVms(), 1);
       Sleep(10s);
       EXPECT_THAT(c.husk().vms, IsEmpty());
     },
     "Terminated Expired", "ttl of 10s"},
    {"OneThatHasEndedCanDeleteItself",
     [](TestCluster& c) {
       c.FromImage("it", R"("ttl": "1s")");
       c.Edit("it", R"("ttlSecondsAfterFinished": 3600)");
       EXPECT_EQ(c.State("it"), "Terminated Expired");
       EXPECT_NE(c.Field("it", "/status/finishTime"), "null");
       c.Edit("it", R"("ttlSecondsAfterFinished": 1)");
     },
     "Gone"},
    {"DeletionWaitsForTheVm",
     [](TestCluster& c) {
       c.FromImage("it");
       c.husk().errors["Delete"] = {"busy"};
       c.Delete("it");
       EXPECT_NE(c.State("it"), "Gone");
       c.husk().errors.clear();
       Sleep(2s);
       EXPECT_THAT(c.husk().vms, IsEmpty());
       EXPECT_THAT(c.Names(kube::kSecrets), ElementsAre(kNamespaceAuthority));
     },
     "Gone"},
    {"DeletionWaitsOnlySoLongForANode",
     [](TestCluster& c) {
       c.FromImage("it");
       c.husk().SetOnline(false);
       c.Delete("it");
       EXPECT_NE(c.State("it"), "Gone");
       Sleep(kNodeGrace);
     },
     "Gone"},
    {"DeletionNeedsNoPoolSourceOrSecret",
     [](TestCluster& c) {
       const char* inherit = R"("secretInheritance": "inherit")";
       c.PoolOf(0, "pool");
       c.From("Pool", "pool", "it");
       c.HolderOfSecrets("source");
       c.From("Sandbox", "source", "group", Cat(inherit, R"(, "replicas": 1)"));
       c.BranchOf("source", "branch", inherit);
       c.From("Branch", "branch", "sleeper", Cat(inherit, R"(, "suspend": true)"));
       EXPECT_EQ(c.State("sleeper"), "Suspended Suspended");
       for (const char* name : {"pool", "source"}) c.Delete(name);
       c.RefuseCreation(kube::kSecrets, Error{"exceeded quota", 403});
       for (const std::string& name : c.Names(kube::kSecrets)) c.Delete(kube::kSecrets, name);
       for (const char* name : {"it", "group", "branch", "sleeper"}) {
         c.Delete(name);
         EXPECT_EQ(c.State(name), "Gone");
       }
       EXPECT_THAT(c.husk().vms, IsEmpty());
       EXPECT_THAT(c.husk().fork_points, IsEmpty());
       EXPECT_THAT(c.husk().branches, IsEmpty());
     },
     "Gone"},
    {"ANamespaceThatIsBeingDeletedCausesNoWarning",
     [](TestCluster& c) {
       c.FromImage("it");
       c.BranchOf("it", "branch");
       const Error refusal{
           "unable to create new content in namespace default because it is being terminated", 403};
       for (const auto& resource : {kube::kSecrets, kube::kEvents})
         c.RefuseCreation(resource, refusal);
       for (const std::string& name : c.Names(kube::kSecrets)) c.Delete(kube::kSecrets, name);
       c.From("Sandbox", "it", "late");
       EXPECT_THAT(c.warnings(), IsEmpty());
     },
     "Running Running"},
};
INSTANTIATE_TEST_SUITE_P(End, Reconciler, testing::ValuesIn(kEndScenarios),
                         testing::PrintToStringParamName());

const Scenario kServiceScenarios[] = {
    {"LeadsToTheNodesPorts",
     [](TestCluster& c) {
       c.FromImage("it", R"("ports": [{"name": "web", "port": 80}])");
       EXPECT_EQ(c.Field(kube::kServices, "it", "/spec/ports/0/port"), "80");
       const std::string slice = c.Names(kube::kEndpointSlices).at(0);
       EXPECT_EQ(c.Field(kube::kEndpointSlices, slice, "/ports/0/port"), "20080");
       EXPECT_EQ(c.Field(kube::kEndpointSlices, slice, "/endpoints/0/addresses/0"), "10.0.0.1");
     },
     "Running Running"},
    {"IsMadeAgainAndGoesWithItsPorts",
     [](TestCluster& c) {
       c.FromImage("it", R"("ports": [{"name": "web", "port": 80}])");
       c.Delete(kube::kServices, "it");
       EXPECT_THAT(c.Names(kube::kServices), ElementsAre("it"));
       c.Edit("it", R"("ports": null)");
       EXPECT_THAT(c.Names(kube::kServices), IsEmpty());
       EXPECT_THAT(c.Names(kube::kEndpointSlices), IsEmpty());
       EXPECT_EQ(c.husk().vms.at(c.Uid("it")).ports_size(), 0);
     },
     "Running Running"},
    {"OfSomebodyElseIsLeftAlone",
     [](TestCluster& c) {
       c.FromImage("it");
       c.Create(kube::kServices, "it", R"({"spec": {"ports": [{"port": 9}]}})");
       c.Edit("it", R"("ports": [{"name": "web", "port": 80}])");
       EXPECT_EQ(c.State("it"), "Running NameConflict Stalled");
       EXPECT_THAT(c.Message("it"), HasSubstr("already exists"));
       EXPECT_EQ(c.Field(kube::kServices, "it", "/spec/ports/0/port"), "9");
       EXPECT_THAT(c.Names(kube::kEndpointSlices), IsEmpty());
       EXPECT_EQ(c.CountVms(), 1);
       c.Delete(kube::kServices, "it");
     },
     "Running Running"},
    {"ThatIsRefusedDoesNotStopASuspension",
     [](TestCluster& c) {
       c.FromImage("it");
       c.RefuseCreation(kube::kServices, Error{"exceeded quota", 403});
       c.Edit("it", R"("ports": [{"name": "web", "port": 80}])");
       EXPECT_EQ(c.State("it"), "Running Forbidden Stalled");
       c.Edit("it", R"("suspend": true)");
     },
     "Suspended Suspended"},
};
INSTANTIATE_TEST_SUITE_P(Service, Reconciler, testing::ValuesIn(kServiceScenarios),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace ramet::op
