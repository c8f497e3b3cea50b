#include "lib/http/proxy.h"

#include <arpa/inet.h>

#include <array>
#include <cctype>
#include <cstdlib>
#include <optional>

#include "lib/base/text.h"

namespace ramet::http {
namespace {

constexpr int kSocksPort = 1080;

// An IPv4 address is held in IPv6's mapped form.
using Address = std::array<uint8_t, 16>;
constexpr uint32_t kMappedBits = 96;

std::string Lower(std::string_view text) {
  std::string lower;
  for (const unsigned char c : text) lower += static_cast<char>(std::tolower(c));
  return lower;
}

std::optional<Address> ParseAddress(std::string_view text) {
  const bool is_ipv6 = text.find(':') != std::string_view::npos;
  Address address{};
  if (inet_pton(AF_INET6, Cat(is_ipv6 ? "" : "::ffff:", text).c_str(), address.data()) != 1)
    return std::nullopt;
  return address;
}

bool InRange(const std::optional<Address>& address, std::string_view range) {
  const size_t slash = range.find('/');
  const std::optional<Address> base = ParseAddress(range.substr(0, slash));
  const std::optional<uint32_t> length = ParseDecimal(range.substr(slash + 1));
  if (!address || !base || !length) return false;
  const uint64_t bits = uint64_t{*length} + (range.find(':') == range.npos ? kMappedBits : 0);
  if (bits > 8 * address->size()) return false;
  for (size_t bit = 0; bit < bits; ++bit) {
    if ((((*address)[bit / 8] ^ (*base)[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
  }
  return true;
}

bool Covers(std::string_view entry, const std::string& host, int port) {
  if (entry == "*") return true;
  const std::optional<Address> address = ParseAddress(host);
  if (entry.find('/') != entry.npos) return InRange(address, entry);
  if (const size_t colon = entry.rfind(':');
      colon != entry.npos && !entry.ends_with(']') && !ParseAddress(entry)) {
    if (entry.substr(colon + 1) != Cat(port)) return false;
    entry = entry.substr(0, colon);
  }
  if (entry.starts_with('[') && entry.ends_with(']')) entry = entry.substr(1, entry.size() - 2);
  if (address) return address == ParseAddress(entry);
  if (entry.starts_with("*.")) entry.remove_prefix(1);
  if (entry.starts_with('.')) return host.ends_with(entry);
  return !entry.empty() && (host == entry || host.ends_with(Cat('.', entry)));
}

// Upper case wins. Returns the name that it has found, and its value.
std::pair<std::string, std::string> EitherCase(const std::string& upper) {
  for (const std::string& name : {upper, Lower(upper)}) {
    const char* value = secure_getenv(name.c_str());
    if (value != nullptr && !Trim(value).empty()) return {name, std::string(Trim(value))};
  }
  return {};
}

}  // namespace

Result<Proxy> Proxy::Parse(const std::string& text) {
  const size_t end = text.find("://");
  const std::string scheme = end == std::string::npos ? "http" : Lower(text.substr(0, end));
  const bool socks = scheme == "socks5" || scheme == "socks5h";
  const std::string rest = end == std::string::npos ? text : text.substr(end + 3);
  Result<Url> url = Url::Parse(Cat(socks ? "http" : scheme, "://", rest), socks ? kSocksPort : 0);
  if (!url) return Fail("not an http://, https:// or socks5:// URL, such as http://proxy:3128");
  return Proxy{*std::move(url), socks};
}

bool BypassesProxy(const Url& server, std::string_view no_proxy) {
  const std::string host = Lower(server.host);
  const std::string list = Lower(no_proxy);
  const std::optional<Address> address = ParseAddress(host);
  if (host == "localhost" || InRange(address, "127.0.0.0/8") || InRange(address, "::1/128"))
    return true;
  return std::ranges::any_of(
      Split(list, ','), [&](std::string_view entry) { return Covers(entry, host, server.port); });
}

Result<std::string> ProxyInEnvironment(const Url& server) {
  const auto [name, proxy] = EitherCase(server.tls ? "HTTPS_PROXY" : "HTTP_PROXY");
  if (proxy.empty() || BypassesProxy(server, EitherCase("NO_PROXY").second)) return std::string();
  TRY(Proxy::Parse(proxy).In(name));
  return proxy;
}

}  // namespace ramet::http
