#include <sys/socket.h>

#include "lib/http/tunnel.h"
#include "test/unit/results.h"
#include "test/unit/variable.h"

namespace ramet::http {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

TEST(Proxy, NoProxyIsReadAsGoReadsIt) {
  const std::vector<std::tuple<const char*, const char*, bool>> rows = {
      {"api.example", "", false},
      {"localhost:6443", "", true},
      {"127.9.9.9", "", true},
      {"[::1]", "", true},
      {"api.example", "*", true},
      {"api.example", " , other,\tAPI.example\r", true},
      {"a.API.example", "api.example", true},
      {"myapi.example", "api.example", false},
      {"api.example", ".api.example", false},
      {"a.api.example", ".api.example", true},
      {"api.example", "*.api.example", false},
      {"a.b.api.example", "*.api.example", true},
      {"api.example", "api.example:443", true},
      {"api.example:6443", "api.example:443", false},
      {"10.1.2.3", "10.1.2.3", true},
      {"10.1.2.3", "2.3", false},
      {"10.1.2.3:6443", "10.1.2.3:6443", true},
      {"10.1.2.3", "10.0.0.0/15", true},
      {"10.2.2.3", "10.0.0.0/15", false},
      {"10.1.2.3", "10.1.2.3/33,10.0.0.0/,/", false},
      {"api.example", "0.0.0.0/0", false},
      {"[fd00::1]", "0.0.0.0/0", false},
      {"[fd00::1]", "FD00::/8", true},
      {"[fd00::1]", "fd00:0::1", true},
      {"[fd00::1]:6443", "[fd00::1]:6443", true},
      {"[fd00::1]:6443", "[fd00::1]:443", false},
  };
  for (const auto& [server, list, direct] : rows) {
    EXPECT_EQ(BypassesProxy(Must(Url::Parse(server)), list), direct) << server << " in " << list;
  }
}

TEST(Proxy, TheEnvironmentNamesOneForEachScheme) {
  const auto chosen = [](const char* server) {
    return ProxyInEnvironment(Must(Url::Parse(server)));
  };
  const ScopedVariable lower("https_proxy", "lower:1"), upper("HTTPS_PROXY", ""),
      plain("HTTP_PROXY", "plain:2"), none("NO_PROXY", ""), direct("no_proxy", "near.example");
  EXPECT_EQ(Must(chosen("https://api.example")), "lower:1");
  EXPECT_EQ(Must(chosen("http://api.example")), "plain:2");
  EXPECT_EQ(Must(chosen("https://near.example")), "");
  const ScopedVariable bad("HTTPS_PROXY", "ftp://me:hunter2@upper");
  EXPECT_THAT(ErrorOf(chosen("https://api.example")),
              AllOf(HasSubstr("HTTPS_PROXY: not an http://"), Not(HasSubstr("hunter2"))));
}

TEST(Proxy, ItsUrlHasDefaults) {
  EXPECT_EQ(Must(Proxy::Parse("proxy")).url.Authority(), "proxy:80");
  EXPECT_EQ(Must(Proxy::Parse("HTTPS://[fd00::1]/")).url.Authority(), "[fd00::1]:443");
  const Proxy socks = Must(Proxy::Parse("socks5://me@corp:a%2Fb@proxy"));
  EXPECT_TRUE(socks.socks);
  EXPECT_EQ(Cat(socks.url.user, ' ', socks.url.password, ' ', socks.url.port), "me@corp a/b 1080");
}

TEST(Proxy, OneThatMisbehavesIsBlamedInTime) {
  const std::vector<std::tuple<const char*, std::string, const char*>> rows = {
      {"http://p", "HTTP/1.1 403 Forbidden\r\n\r\n", "it answered 403 Forbidden"},
      {"http://p", "SSH-2.0\n\n", "doesn't speak HTTP"},
      {"http://p", std::string(20000, 'x'), "too long"},
      {"http://p", "HTTP/1.1 200", "timed out"},
      {"socks5://p", "HTTP/1.1 400", "doesn't speak SOCKS"},
      {"socks5://p", std::string("\5\0\5\4\0\1", 6), "SOCKS error 4"},
      {"https://p", "HTTP/1.1 400 No\r\n\r\n", "TLS handshake"},
  };
  for (const auto& [proxy, reply, blame] : rows) {
    auto [ours, its] = Must(SocketPair(SOCK_STREAM));
    Must(WriteAll(its.get(), reply));
    EXPECT_THAT(ErrorOf(OpenTunnel(std::move(ours), Must(Proxy::Parse(proxy)), {},
                                   Must(Url::Parse("api")), After(std::chrono::milliseconds(100)))),
                HasSubstr(blame));
  }
}

}  // namespace
}  // namespace ramet::http
