#include "lib/http/base64.h"
#include "test/unit/operator/test_cluster.h"

namespace ramet::op {
namespace {

void AddPullSecret(TestCluster& cluster, const std::string& name, const char* key,
                   const std::string& text) {
  cluster.Create(kube::kSecrets, name,
                 Cat(R"({"data": {")", key, R"(": ")", http::EncodeBase64(text), "\"}}"));
}

TEST(PullSecrets, TheDefaultAccountsServeASandboxThatNamesNone) {
  TestCluster cluster;
  const auto logins_of = [&](const std::string& name, std::string_view fields = "") {
    cluster.FromImage(name, fields);
    return cluster.husk().starts.at(name).image().registry_auth();
  };
  EXPECT_EQ(logins_of("no-account"), "");

  AddPullSecret(cluster, "new", kDockerConfigKey, R"({"auths": {"r": 1}})");
  AddPullSecret(cluster, "old", ".dockercfg", R"({"r": 2})");
  AddPullSecret(cluster, "other", "password", "3");
  AddPullSecret(cluster, "own", kDockerConfigKey, R"({"auths": {"r": 4}})");
  cluster.Create({"v1", "serviceaccounts"}, "default", R"({"imagePullSecrets":
      [{"name": "gone"}, {}, {"name": "a/b"}, {"name": "new"}, {"name": "other"}, {"name": "old"}]})");
  EXPECT_EQ(logins_of("none"), R"({"auths":{"r":1},"moreAuths":[{"r":2}]})");
  EXPECT_EQ(logins_of("own", R"("imagePullSecrets": [{"name": "own"}])"), R"({"auths":{"r":4}})");
}

}  // namespace
}  // namespace ramet::op
