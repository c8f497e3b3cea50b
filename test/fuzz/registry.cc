// What leads to a registry: logins, mirrors, credential providers, challenges and proxies.
#include <sys/socket.h>

#include "lib/http/tunnel.h"
#include "shim/store/images/providers.h"
#include "shim/store/resolve/resolve.h"
#include "test/fuzz/fuzz.h"

namespace ramet {
namespace {

void AsLogins(const std::string& first, const std::string& rest) {
  const std::string name = store::FullName(first);
  (void)store::MatchesImage(rest, name);
  const auto logins = store::ParseLogins(rest);
  if (!logins) return;
  for (const store::Login& login : store::LoginsFor(*logins, name)) {
    Require(Must(store::ParseLogins(store::FormatLogin(login, name))).size() == 1);
  }
}

void AsProxy(const std::string& first, const std::string& rest) {
  if (const auto server = http::Url::Parse(first)) {
    Require(IsPlainText(server->Authority()));
    (void)http::BypassesProxy(*server, rest);
  }
  (void)http::Proxy::Parse(first);
  for (const char* proxy : {"http://a:b@proxy", "socks5://a:b@proxy"}) {
    auto [ours, its] = Must(SocketPair(SOCK_STREAM));
    Must(WriteAll(its.get(), rest));
    shutdown(its.get(), SHUT_WR);
    const auto tunnel = http::OpenTunnel(std::move(ours), Must(http::Proxy::Parse(proxy)), {},
                                         Must(http::Url::Parse("server")), kNoDeadline);
    Require(tunnel || IsPlainText(tunnel.error().message));
  }
}

}  // namespace

// Those that take two texts get the first line and the rest.
void Fuzz(const std::string& bytes) {
  const std::string first = bytes.substr(0, bytes.find('\n'));
  const std::string rest = bytes.substr(std::min(first.size() + 1, bytes.size()));
  AsLogins(first, rest);
  AsProxy(first, rest);
  if (const auto mirror = store::Mirror::Parse(first)) Require(IsPlainText(mirror->prefix));
  (void)resolve::ParseChallenge(first);
  (void)store::ParseProviders(rest);
  (void)store::ParseProviderResponse(rest);
}

}  // namespace ramet
