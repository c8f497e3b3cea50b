#include "operator/api/children.h"
#include "operator/api/secrets.h"
#include "operator/nodes/translate.h"
#include "test/unit/operator/sandboxes.h"
#include "test/unit/results.h"

namespace ramet::op {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr std::string_view kFork = R"({"spec": {
  "source": {"fromSandbox": {"name": "agent"}},
  "env": [{"name": "MODE", "value": "test"}, {"name": "EMPTY"},
          {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "github", "key": "token"}}}],
  "secretFiles": [{"path": "/run/key", "secretKeyRef": {"name": "github", "key": "ssh"}}],
  "network": {"egress": [{"host": "*.Example.COM.", "ports": [443]}, {"cidr": "192.0.2.0/24"}]},
  "readiness": {"httpGet": {"port": 80, "path": "/up"}, "timeoutSeconds": 5},
  "ttl": "2h", "replicas": 0, "forkPointRetention": "10m", "secretInheritance": "inherit",
  "identity": "best-effort", "hooks": [["a", ""], ["b"]], "signalOnFork": true}})";

TEST(Sandbox, ASpecIsWrittenAsItWasRead) {
  EXPECT_EQ(Encode(MakeSandbox(kFork).spec), kube::Json::parse(kFork)["spec"]);
}

TEST(Sandbox, AStatusKeepsItsZeros) {
  const kube::Json json = kube::Json::parse(R"({"status": {
    "observedGeneration": 3, "phase": "Running", "exitCode": 0, "replicas": 0, "readyReplicas": 0,
    "scaleUp": {"firstIndex": 0, "previousReplicas": 0, "failure": {"reason": "HookFailed"}}}})");
  EXPECT_EQ(Encode(MakeSandbox(json.dump()).status), json["status"]);
}

TEST(Sandbox, AnEmptyNetworkIsNotAnAbsentOne) {
  const Sandbox closed = MakeSandbox(R"({"spec": {"network": {}}})");
  EXPECT_TRUE(Must(MakeStartRequest(closed, {})).has_egress());
  EXPECT_TRUE(Encode(ChildSpec(closed.spec)).contains("network"));
  EXPECT_FALSE(MakeEgressRequest(MakeSandbox("{}")).has_egress());
}

TEST(StartRequest, HasTheSetupAndItsSecrets) {
  const Secrets secrets{{"github", {{"token", "t0ken"}, {"ssh", std::string("k\0y", 3)}}}};
  const husk::StartRequest request = Must(MakeStartRequest(MakeSandbox(kFork), secrets));
  const agent::Setup& setup = request.setup();
  EXPECT_EQ(setup.env(2).value(), "t0ken");
  EXPECT_EQ(setup.secret_files(0).contents(), std::string("k\0y", 3));
  EXPECT_EQ(setup.identity(), agent::BEST_EFFORT);
  EXPECT_THAT(setup.hooks(0).args(), ElementsAre("a", ""));
  EXPECT_EQ(setup.readiness().http_get().path(), "/up");
  EXPECT_EQ(setup.ready_timeout_ms(), 5000);
  EXPECT_EQ(request.egress().rules(0).host(), "*.example.com");
  EXPECT_EQ(request.egress().rules(1).cidr(), "192.0.2.0/24");
}

TEST(StartRequest, RefusesASecretThatNoVariableCanHoldWithoutQuotingIt) {
  for (const std::string& value : {std::string("hunter2\0", 8), std::string(200'000, 'x')}) {
    const Secrets secrets{{"github", {{"token", value}, {"ssh", ""}}}};
    EXPECT_THAT(ErrorOf(MakeStartRequest(MakeSandbox(kFork), secrets)),
                AllOf(HasSubstr("TOKEN"), Not(HasSubstr(value.substr(0, 7)))));
  }
}

TEST(StartRequest, RoundsQuantitiesUp) {
  const auto shape_of = [](std::string_view resources) {
    const Sandbox sandbox =
        MakeSandbox(Cat(R"({"spec": {"source": {"image": "i"}, "resources": )", resources, "}}"));
    const husk::Shape shape = Must(MakeStartRequest(sandbox, {})).image().shape();
    return std::vector<uint64_t>{shape.cpus(), shape.memory_bytes(), shape.disk_bytes()};
  };
  constexpr uint64_t kMi = 1 << 20;
  EXPECT_THAT(shape_of("null"), ElementsAre(1, 512 * kMi, 4096 * kMi));
  EXPECT_THAT(shape_of(R"({"cpu": "1500m", "memory": "1G", "disk": "2G"})"),
              ElementsAre(2, 954 * kMi, 1908 * kMi));
  EXPECT_THAT(shape_of(R"({"cpu": 8, "memory": 268435456, "disk": "1.5Gi"})"),
              ElementsAre(8, 256 * kMi, 1536 * kMi));
}

TEST(Secrets, OnlyThoseThatEnterTheGuestAreHeld) {
  EXPECT_TRUE(HoldsSecrets(MakeSandbox(kFork)));
  EXPECT_TRUE(HoldsSecrets(MakeSandbox(R"({"status": {"holdsSecrets": true}})")));
  EXPECT_FALSE(HoldsSecrets(MakeSandbox(
      R"({"spec": {"imagePullSecrets": [{"name": "r"}], "env": [{"name": "A", "value": "b"}]}})")));
}

TEST(Secrets, PullSecretsMergeWithEveryLoginInOrder) {
  const Secrets secrets{{"a", {{kDockerConfigKey, "\xEF\xBB\xBF{\"auths\":\r\n{\"x\": 1}}\r\n"}}},
                        {"b", {{kDockerConfigKey, R"({"auths": {"x": 2, "y": 3}})"}}},
                        {"bad", {{kDockerConfigKey, "hunter2"}}}};
  EXPECT_EQ(Must(MergeRegistryAuth({{"a"}, {"b"}}, secrets)),
            R"({"auths":{"x":1,"y":3},"moreAuths":[{"x":2}]})");
  EXPECT_THAT(ErrorOf(MergeRegistryAuth({{"bad"}}, secrets)),
              AllOf(HasSubstr("Secret bad"), Not(HasSubstr("hunter2"))));
}

TEST(Status, AForkPointIsRecordedInMilliseconds) {
  husk::ForkPoint fork_point;
  fork_point.set_pause_us(2'005);
  fork_point.set_holds_secrets(true);
  Status status;
  RecordForkPoint(fork_point, status);
  EXPECT_EQ(status.fork_point->pause, "2.005ms");
  EXPECT_TRUE(status.fork_point->copied_in_pause);
  EXPECT_TRUE(status.holds_secrets);
}

TEST(Status, AGuestsIdentityReportIsBounded) {
  husk::Vm vm;
  vm.set_state(husk::Vm::RUNNING);
  for (int i = 0; i < 1000; ++i) vm.mutable_identity()->add_applied(std::string(10'000, '\n'));
  vm.mutable_identity()->add_failed()->set_message("a\x1b[2Jb");
  Status status;
  RecordVm(vm, status);
  EXPECT_LT(Encode(status).dump().size(), 8192);
  EXPECT_THAT(status.identity->failed[0].message, Not(HasSubstr("\x1b")));
}

TEST(Children, NamesFitAndStayDistinct) {
  EXPECT_EQ(ChildName("try", 7), "try-7");
  const std::string stem(61, 'a');
  EXPECT_EQ(ChildName(stem, 9), stem + "-9");
  EXPECT_EQ(ChildName(stem, 10).size(), 63);
  EXPECT_NE(ChildName(stem + "bb", 0), ChildName(stem + "bc", 0));
  for (size_t dot = 1; dot < 62; ++dot) {
    const std::string name = ChildName(std::string(63, 'a').replace(dot, 1, "."), 1234);
    EXPECT_THAT(name, testing::MatchesRegex("a+(\\.a+)?-[0-9a-f]{6}-1234"));
  }
}

class Admission : public testing::Test {
 protected:
  Sandbox group = MakeSandbox(R"({
    "spec": {"source": {"fromSandbox": {"name": "agent"}}, "replicas": 4, "ttl": "1h"},
    "status": {"nextIndex": 4, "scaleUp": {"firstIndex": 2}}})");
  Sandbox child = MakeSandbox(R"({
    "metadata": {"name": "try-3", "uid": "c", "labels": {"ramet.dev/index": "3"},
                 "ownerReferences": [{"name": "try", "uid": "g", "controller": true}]},
    "spec": {"source": {"fromSandbox": {"name": "agent"}}}})");
};

TEST_F(Admission, NeedsAnIndexThatTheGroupIsAdding) {
  for (int index = 0; index < 6; ++index) {
    child.index = index;
    child.name = ChildName("try", index);
    EXPECT_EQ(Admits(group, child), index == 2 || index == 3) << index;
  }
}

TEST_F(Admission, NeedsTheGroupsNameAndSpec) {
  Sandbox renamed = child;
  renamed.name = "mine";
  EXPECT_FALSE(Admits(group, renamed));
  child.spec.hooks = {{"cat", "/run/secrets/key"}};
  EXPECT_FALSE(Admits(group, child));
}

TEST_F(Admission, GoesByUidOnceThoseAreRecorded) {
  group.status.scale_up->uids = {"b", "c"};
  EXPECT_TRUE(Admits(group, child));
  child.uid = "impostor";
  EXPECT_FALSE(Admits(group, child));
}

TEST_F(Admission, AfterwardsOnlyTheChildsStatusMakesItOne) {
  group.status.scale_up.reset();
  EXPECT_FALSE(IsChildOf(group, child));
  child.status.fork_point = ForkPoint{.id = "g"};
  EXPECT_TRUE(IsChildOf(group, child));
  child.owner_uid.clear();
  EXPECT_FALSE(IsChildOf(group, child));
}

}  // namespace
}  // namespace ramet::op
