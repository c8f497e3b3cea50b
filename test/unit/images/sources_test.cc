// Where an image comes from, with whose login, and for how many requests.
#include <sys/stat.h>

#include "shim/store/resolve/resolve.h"
#include "test/unit/fake_proxy.h"
#include "test/unit/images/fixture.h"
#include "test/unit/variable.h"

namespace ramet::store {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::Pair;
using testing::StartsWith;

constexpr const char* kSesame = "Basic dXNlcjpzZXNhbWU=";
constexpr const char* kCounted = "GET .*/manifests/";

std::string AuthsOf(const std::string& pattern, const char* password) {
  return Cat(R"({")", pattern, R"(":{"username":"user","password":")", password, "\"}}");
}

TEST(Logins, MatchAsTheKubeletsDo) {
  const std::vector<std::tuple<const char*, const char*, bool>> rows = {
      {"https://index.docker.io/v1/", "python", true},
      {"docker.io/library", "index.docker.io/python", true},
      {"registry-1.docker.io", "team/app", true},
      {"docker.io", "localhost/app", false},
      {"http://r.example:5000/v2", "r.example:5000/app", true},
      {"r.example", "r.example:5000/app", false},
      {"r.example", "r.example.evil/app", false},
      {"r.example/team", "r.example/team/app", true},
      {"r.example/team", "r.example/other/app", false},
      {"*.dkr.ecr.*.example", "12.dkr.ecr.north-1.example/app", true},
      {"*.example", "a.b.example/app", false},
      {"[fd00::1]:5000", "[fd00::1]:5000/app", true},
  };
  for (const auto& [pattern, repository, matches] : rows) {
    EXPECT_EQ(MatchesImage(pattern, FullName(repository)), matches) << pattern << " " << repository;
  }
}

TEST(Logins, TheMostSpecificComesFirst) {
  const auto all =
      Must(ParseLogins("\xEF\xBB\xBF{\"auths\":\r\n"
                       R"({"*.example": {"auth": "AAAA"}, "r.example": {"auth": "BB\n"},
        "r.example/team": {"auth": "CCCC"}, "other.example": {"auth": "DDDD"}, "r.*": {}},
        "moreAuths": [{"r.example": {"auth": "EEEE"}}, {"r.example": {"auth": "CCCC"}}]})"));
  std::string order;
  for (const Login& login : LoginsFor(all, "r.example/team/app")) order += login.auth + ' ';
  EXPECT_EQ(order, "CCCC BB== EEEE AAAA ");
}

TEST_F(ImageTest, EveryMatchingLoginIsTried) {
  PushSmall();
  const std::string stale = Cat(R"({"auths":)", AuthsOf(registry_.host(), "barley"));
  // A stale login doesn't keep anybody from a public image.
  Must(Pull("", stale + '}', "public"));
  registry_.RequireHeader(kSesame);
  EXPECT_THAT(ErrorOf(Pull("", stale + '}')), HasSubstr("unauthorized"));
  Must(Pull("", Cat(stale, R"(,"moreAuths":[)", AuthsOf(registry_.host(), "sesame"), "]}")));
}

TEST_F(ImageTest, AnImageThatTheNodeHasCostsNoCountedRequest) {
  const std::string index = PutIndex(registry_, PushSmall("first"));
  registry_.RequireToken(kSesame);
  const std::string digest = Must(Pull("", PullSecret("sesame"))).digest;
  EXPECT_EQ(registry_.TakeCount(kCounted), 3);
  for (const std::string& suffix : {Cat(""), "@" + index, "@" + digest}) {
    EXPECT_EQ(Must(Pull(suffix, PullSecret("sesame"), "friend" + suffix.substr(0, 12))).digest,
              digest);
  }
  EXPECT_EQ(Must(Pull("", PullSecret("sesame"))).digest, digest);
  EXPECT_EQ(registry_.TakeCount(kCounted), 0);

  // The answer to one namespace's HEAD is nothing to another.
  for (const std::string& suffix : {Cat(""), "@" + digest}) {
    EXPECT_EQ(Pull(suffix, "", "stranger").error().code, 0);
    EXPECT_EQ(Pull(suffix, PullSecret("barley"), "stranger").error().code, 0);
  }
  PushSmall("second");
  EXPECT_EQ(Ask(Must(Pull("", PullSecret("sesame"))).disk, "cat /file"), "second");
}

TEST_F(ImageTest, ARegistryThatAnswersNoHeadStillServes) {
  PushSmall();
  const std::string digest = Must(Pull()).digest;
  registry_.Misbehave("HEAD ", 405);
  EXPECT_EQ(Must(Pull()).digest, digest);
  EXPECT_EQ(registry_.troubled(), 1);
}

TEST_F(ImageTest, MirrorsComeFirstAndGetNoLoginOfTheRegistrys) {
  PushSmall();
  FakeRegistry empty;
  options_.mirrors = {"other.example=http://" + empty.host() + "/other",
                      "docker.io=http://" + empty.host(),
                      "index.docker.io=http://" + registry_.host() + "/hub/"};
  // So that no mistake can reach the real one.
  FakeProxy outside(empty.host(), {.login = "nobody:knows"});
  const ScopedVariable proxy("HTTPS_PROXY", outside.host());
  reference_ = "python";
  Must(Pull("", Cat(R"({"auths":)", AuthsOf("docker.io", "sesame"), '}')));
  EXPECT_THAT(registry_.requests(), AllOf(Contains(StartsWith("GET /v2/hub/library/python/blobs/")),
                                          Not(Contains(HasSubstr("Authorization")))));
  EXPECT_THAT(empty.requests(), AllOf(Contains(StartsWith("GET /v2/library/python/manifests/")),
                                      Not(Contains(HasSubstr("/other")))));
}

TEST_F(ImageTest, TheRegistryServesWhatItsMirrorDoesNot) {
  PushSmall();
  FakeRegistry mirror;
  mirror.Misbehave("/manifests/", 503);
  options_.mirrors = {Cat(registry_.host(), "=http://", mirror.host())};
  Must(Pull());
  EXPECT_EQ(mirror.troubled(), 1);
  const Error error = Pull(":absent").error();
  EXPECT_THAT(error.message, AllOf(HasSubstr("404"), HasSubstr("its mirror " + mirror.host())));
  EXPECT_EQ(error.code, kRegistryTrouble);
}

TEST(Mirror, NeedsARegistryAndAHost) {
  for (const char* bad : {"", "docker.io", "docker.io=", "=m.example", "a=m.example", "a.b=mirror",
                          "a.b/c=m.example", "a.b=ftp://m.example", "a.b=c.d=e.f", "a.b=m.x/ y"}) {
    EXPECT_THAT(ErrorOf(Mirror::Parse(bad)), HasSubstr("is not like docker.io=")) << bad;
  }
}

TEST_F(ImageTest, APrivateAuthorityAndAProxyServeBothClients) {
  PushSmall();
  const FakeProxy front(registry_.host(), {.protocol = FakeProxy::Protocol::kNone, .tls = true});
  FakeProxy proxy(front.host(), {.login = "me:secret"});
  const ScopedVariable chosen("HTTPS_PROXY", "http://me:secret@" + proxy.host()),
      direct("NO_PROXY", "other.test");
  reference_ = "api.test/team/app";
  EXPECT_THAT(ErrorOf(Pull()), HasSubstr("unknown authority"));

  options_.registry_ca = Path("ca.crt");
  Write("ca.crt", "oops");
  EXPECT_THAT(ErrorOf(Pull()), HasSubstr("ca.crt has no PEM certificate"));
  Write("ca.crt", "\xEF\xBB\xBF" + kube::Pem("ca.crt"));
  Must(Pull());
  registry_.TakeCount(kCounted);
  Must(Pull());
  EXPECT_THAT(registry_.requests(),
              ElementsAre(AllOf(StartsWith("HEAD"), Not(HasSubstr("Proxy")))));
  EXPECT_THAT(proxy.asked(), testing::Each("api.test:443"));

  // The resolver believes no more than skopeo does.
  options_.registry_ca = kube::PemPath("stranger.crt");
  EXPECT_THAT(ErrorOf(Pull()), HasSubstr("unknown authority"));
}

class ProviderTest : public ImageTest {
 protected:
  // It adds its arguments, its variable and its request to the file "calls".
  void Provide(const std::string& script, const std::string& more = "") {
    Write("bin/cloud",
          Cat("#!/bin/sh\necho \"$1|$REGION|$(cat)\" >>", Path("calls"), '\n', script));
    chmod(Path("bin/cloud").c_str(), 0755);
    Write("config/1.yaml",
          Cat("\xEF\xBB\xBF# Ours\r\nkind: CredentialProviderConfig\r\nproviders:\r\n",
              "- {name: cloud, apiVersion: v, defaultCacheDuration: 1h, ", more,
              "matchImages: ['127.*.0.1", Port(), "/team'], args: ['a $b'], ",
              "env: [{name: REGION, value: north}]}\r\n"));
    options_.providers = {Path("config"), Path("bin")};
  }
  std::string Reply(const char* fields) const {
    return Cat(R"(echo '{"kind": "CredentialProviderResponse", )", fields, R"(, "auth": )",
               AuthsOf("*.0.0.1" + Port(), "sesame"), "}'");
  }
  std::string Port() const { return registry_.host().substr(registry_.host().find(':')); }
  long Calls() const {
    const Result<std::string> calls = ReadFile(Path("calls"));
    return calls ? std::ranges::count(*calls, '\n') : 0;
  }
};

TEST_F(ProviderTest, ItsLoginPullsAfterTheNamespacesOwnButNeverPushes) {
  PushSmall();
  registry_.RequireHeader(kSesame);
  Provide(Reply(R"("cacheKeyType": "Registry")"));
  const std::string digest = Must(Pull("", PullSecret("barley"))).digest;
  Must(Pull("@" + digest, PullSecret("barley")));
  EXPECT_EQ(Must(ReadFile(Path("calls"))),
            Cat(R"(a $b|north|{"apiVersion":"v","image":")", reference_,
                R"(","kind":"CredentialProviderRequest"})", '\n'));

  Providers providers(options_.providers, options_.patience);
  EXPECT_FALSE(
      Must(Registry::Open(options_, reference_, "", providers.AsSource())).Upload(Path("bin")));
  EXPECT_EQ(Calls(), 1);
}

TEST_F(ProviderTest, ItsAnswerIsKeptForAsMuchAndAsLongAsItSays) {
  for (const auto& [fields, calls] :
       std::map<const char*, long>{{R"("cacheKeyType": "Global")", 1},
                                   {R"("cacheKeyType": "Registry")", 1},
                                   {R"("cacheKeyType": "Image")", 2},
                                   {R"("cacheKeyType": "Global", "cacheDuration": "0s")", 3}}) {
    Provide(Reply(fields));
    Providers providers(options_.providers, options_.patience);
    const long before = Calls();
    for (const char* path : {"/team/a", "/team/b", "/team/a"}) {
      EXPECT_EQ(providers.Find(registry_.host() + path).logins.size(), 1U);
    }
    EXPECT_TRUE(providers.Find(registry_.host() + "/other/a").logins.empty());
    EXPECT_EQ(Calls() - before, calls) << fields;
  }
}

TEST_F(ProviderTest, OneThatFailsIsWaitedOutAndKeepsNobodyFromAPublicImage) {
  PushSmall();
  Provide("echo role-of-the-node >&2; exit 1");
  Must(Pull());
  registry_.RequireHeader(kSesame);
  const Error error = Pull().error();
  EXPECT_EQ(error.code, kRegistryTrouble);
  EXPECT_THAT(error.message, AllOf(HasSubstr("provider cloud failed"), Not(HasSubstr("role-of"))));

  for (const std::string& script : {Cat("exec sleep 60"), Cat("echo {}"), Reply(R"("a": 1)")}) {
    Provide(script);
    EXPECT_TRUE(
        Providers(options_.providers, std::chrono::milliseconds(300)).Find(reference_).trouble);
  }
  Provide("exit 1", "tokenAttributes: {requireServiceAccount: true}, ");
  EXPECT_EQ(Pull().error().code, 0);
  Write("config/2.json",
        R"({"kind": "CredentialProviderConfig", "providers": [{"name": "../x"}]})");
  EXPECT_THAT(ErrorOf(Pull()), HasSubstr("2.json: line 1: a provider needs a name with no slash"));
}

TEST(Challenge, HasQuotedAndBareValues) {
  const auto [scheme, parameters] =
      resolve::ParseChallenge(R"(Bearer Realm="https://a/t?x=1", scope="r:a:pull,push",service=s)");
  EXPECT_EQ(scheme, "bearer");
  EXPECT_THAT(parameters, ElementsAre(Pair("realm", "https://a/t?x=1"),
                                      Pair("scope", "r:a:pull,push"), Pair("service", "s")));
}

}  // namespace
}  // namespace ramet::store
