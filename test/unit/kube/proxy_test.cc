#include <nlohmann/json.hpp>

#include "test/unit/fake_proxy.h"

namespace ramet::kube {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

struct ProxyKind {
  const char* scheme;
  FakeProxy::Options options;
};

void PrintTo(const ProxyKind& kind, std::ostream* out) { *out << kind.scheme; }

class Proxied : public testing::TestWithParam<ProxyKind> {
 protected:
  Client Through(const char* login) {
    server_.config.server = "https://api.test:6443";
    server_.config.proxy_url = Cat(GetParam().scheme, "://", login, '@', proxy_.host());
    return server_.Connect();
  }

  const std::string long_text_ = std::string(100'000, 'x');
  ScriptedServer server_{{Answer("{}"), Stream(long_text_, Ending::kClean)}};
  FakeProxy proxy_{server_.config.server, GetParam().options};
};

TEST_P(Proxied, RequestsAndStreamsShareOneTunnelAndTheServerSeesNoPassword) {
  const Client client = Through("me:open%20sesame");
  Must(client.Get({kLeases, "team", "a"}));
  EXPECT_EQ(Must(client.Send({.path = "/stream"})), long_text_);
  EXPECT_THAT(proxy_.asked(), ElementsAre("api.test:6443"));
  ASSERT_EQ(server_.requests().size(), 2U);
  EXPECT_FALSE(server_.requests()[0].has_header("Proxy-Authorization"));
}

TEST_P(Proxied, AWrongPasswordIsNamedButNotShown) {
  EXPECT_THAT(ErrorOf(Through("me:barley").Send({.path = "/"})),
              AllOf(HasSubstr("the proxy " + proxy_.host()),
                    HasSubstr("check the user and password"), Not(HasSubstr("barley"))));
}

TEST_P(Proxied, AnUntrustedPeerGetsNoRequest) {
  server_.config.ca_pem = Pem("stranger.crt");
  EXPECT_THAT(ErrorOf(Through("me:open%20sesame").Send({.path = "/"})), HasSubstr("not trusted"));
  EXPECT_EQ(proxy_.asked().size(), GetParam().options.tls ? 0U : 1U);
  EXPECT_TRUE(server_.requests().empty());
}

INSTANTIATE_TEST_SUITE_P(Kinds, Proxied,
                         testing::Values(ProxyKind{"http", {.login = "me:open sesame"}},
                                         ProxyKind{"https",
                                                   {.tls = true, .login = "me:open sesame"}},
                                         ProxyKind{"socks5",
                                                   {.protocol = FakeProxy::Protocol::kSocks,
                                                    .login = "me:open sesame"}}));

}  // namespace
}  // namespace ramet::kube
