// What husks are told of the cluster, of Secrets and of pods.

#include <nlohmann/json.hpp>

#include "operator/certificates/authority.h"
#include "operator/gateway/e2b/network.h"
#include "test/unit/operator/test_cluster.h"
#include "test/unit/results.h"

namespace ramet::op {
namespace {

constexpr const char* kKeyRule = R"("network": {"egress": [{"host": "a.example", "headers": [
    {"name": "Key", "secretKeyRef": {"name": "api", "key": "key"}}]}]})";

TEST(Topology, FollowsNodesServicesAndLimits) {
  TestCluster c;
  c.Create({"networking.k8s.io/v1", "servicecidrs"}, "kubernetes",
           R"({"spec": {"cidrs": ["34.118.224.0/20", "fd00::/108"]}})");
  c.Create(kube::kNodes, "no-husk", R"({"spec": {"podCIDRs": ["10.1.0.0/24"]}})");
  EXPECT_THAT(c.husk().settings.cluster_cidrs(),
              UnorderedElementsAre("34.118.224.0/20", "10.1.0.0/24"));
  c.Delete(kube::kNodes, "no-husk");
  c.Annotate(kube::kNamespaces, "default", kEgressLimitAnnotation, "none");
  EXPECT_THAT(c.AddNode().settings.cluster_cidrs(), ElementsAre("34.118.224.0/20"));
  EXPECT_EQ(c.husk().settings.limits(1).text(), "none");
}

TEST(Credentials, FollowTheirSecretAndBlockNoFork) {
  TestCluster c;
  c.FromImage("it", kKeyRule);
  EXPECT_EQ(c.State("it"), "Pending SecretNotFound");
  // With a byte order mark and a line's end.
  c.Create(kube::kSecrets, "api", R"({"data": {"key": "77u/b25lDQo="}})");
  Sleep(std::chrono::seconds(5));
  const husk::Credentials& given = c.husk().last_credentials;
  EXPECT_EQ(given.values(0).value(), "one");
  EXPECT_EQ(given.certificate(), c.husk().starts["it"].setup().authority());
  const x509::Credential authority{given.certificate(), given.private_key()};
  const auto later = WallClock::now() + std::chrono::years(10);
  const auto leaf = Must(x509::Make("a.example", &authority, later, later + std::chrono::days(1)));
  EXPECT_TRUE(IsTrusted(leaf.certificate, authority.certificate, later));
  c.Patch(kube::kSecrets, "api", R"({"data": {"key": "dHdv"}})");
  EXPECT_EQ(given.values(0).value(), "two");

  c.Patch(kube::kSecrets, "api", R"({"data": {"key": "YQpi"}})");
  EXPECT_THAT(c.ConditionOf("it", "NetworkDegraded"), HasSubstr("several lines"));
  c.Delete(kube::kSecrets, "api");
  EXPECT_EQ(given.values(0).value(), "");
  EXPECT_THAT(c.ConditionOf("it", "NetworkDegraded"), HasSubstr("no Secret api"));
  c.Create(kube::kSecrets, "api", R"({"data": {"key": "dHdv"}})");
  EXPECT_EQ(c.ConditionOf("it", "NetworkDegraded"), "");
  const int calls = c.husk().calls["SetCredentials"];
  c.RestartOperator();
  EXPECT_EQ(c.husk().calls["SetCredentials"], calls);

  c.From("Sandbox", "it", "plain");
  c.From("Sandbox", "it", "heir", R"("secretInheritance": "inherit")");
  EXPECT_EQ(c.State("plain"), "Running Running");
  EXPECT_FALSE(c.husk().starts["plain"].inherits_headers());
  EXPECT_TRUE(c.husk().starts["heir"].inherits_headers());
}

TEST(Rules, ThatAHuskIsTooOldForLeaveItsGuestClosed) {
  constexpr const char* kDeny =
      R"("network": {"egress": [{"cidr": "0.0.0.0/0"}], "deny": [{"host": "a"}]})";
  TestCluster c;
  c.husk().SetRevision(husk::FENCES);
  c.FromImage("new", kDeny);
  EXPECT_THAT(c.Message("new"), HasSubstr("too old"));
  c.FromImage("it");
  c.Edit("it", kDeny);
  EXPECT_THAT(c.husk().last_egress.egress().rules(), IsEmpty());
  EXPECT_THAT(c.ConditionOf("it", "NetworkDegraded"), HasSubstr("is upgraded"));
  c.husk().SetRevision(husk::NETWORK_POLICY);
  c.RestartOperator();
  EXPECT_EQ(c.husk().last_egress.egress().deny_size(), 1);
  EXPECT_EQ(c.ConditionOf("it", "NetworkDegraded"), "");
}

TEST(Ports, AreOpenToTheLivingPodsOfTheirNamespaceOrToThoseNamed) {
  TestCluster c;
  c.FromImage("it", R"("ports": [{"name": "own", "port": 80},
      {"name": "other", "port": 81, "from": [{"namespace": "other"}, {"cidr": "192.0.2.0/24"}]}])");
  const auto clients = [&](int i) {
    return c.husk().vms.at(c.Uid("it")).ports(i).clients().cidrs();
  };
  EXPECT_THAT(clients(0), IsEmpty());
  c.Create(kube::kPods, "app", "{}");
  c.Create(kube::kPods, "on-host", R"({"spec": {"hostNetwork": true}})");
  for (const char* pod : {"app", "on-host"})
    c.SetStatus(kube::kPods, pod, R"({"podIPs": [{"ip": "10.1.0.5"}]})");
  EXPECT_THAT(clients(0), ElementsAre("10.1.0.5"));
  EXPECT_THAT(clients(1), ElementsAre("192.0.2.0/24"));
  c.SetStatus(kube::kPods, "app", R"({"phase": "Succeeded"})");
  EXPECT_THAT(clients(0), IsEmpty());
}

TEST(E2bNetwork, BecomesRules) {
  const auto rules = [](const char* network, const kube::Json& internet = {}) -> std::string {
    const auto request = e2b::ParseNetwork(kube::Json::parse(network), internet);
    if (!request) return request.error().message;
    return request->network ? Encode(*request->network).dump() : "kept";
  };
  EXPECT_EQ(rules("{}"), "kept");
  EXPECT_EQ(rules("{}", true), R"({"deny":null,"egress":[{"host":"*"}]})");
  EXPECT_EQ(rules("{}", false), R"({"deny":null,"egress":[]})");
  EXPECT_EQ(rules(R"({"denyOut": ["192.0.2.1"]})"),
            R"({"deny":[{"cidr":"192.0.2.1/32"}],"egress":[{"host":"*"}]})");
  const char* only_a = R"({"deny":null,"egress":[{"host":"a.example"}]})";
  EXPECT_EQ(rules(R"({"allowOut": ["a.example"]})"), only_a);
  EXPECT_EQ(rules(R"({"allowOut": ["a.example"], "denyOut": ["0.0.0.0/0", "::/0"],
                      "rules": {"b.example": [{"transform": {"headers": {"Key": "k"}}}]}})",
                  true),
            only_a);
  EXPECT_THAT(rules(R"({"allowOut": ["192.0.2.1"], "denyOut": ["192.0.2.0/24"]})"),
              HasSubstr("within denyOut"));
}

}  // namespace
}  // namespace ramet::op
