#include "lib/http/url.h"

#include <httplib.h>

#include "lib/base/text.h"

namespace ramet::http {

Result<Url> Url::Parse(const std::string& text, int port) {
  Url url;
  std::string rest = text.find("://") == std::string::npos ? "https://" + text : text;
  const size_t start = rest.find("://") + 3;
  if (const size_t at = rest.rfind('@', rest.find('/', start)); at >= start && at != rest.npos) {
    const size_t colon = std::min(rest.find(':', start), at);
    url.user = httplib::decode_uri_component(rest.substr(start, colon - start));
    if (colon < at)
      url.password = httplib::decode_uri_component(rest.substr(colon + 1, at - colon - 1));
    rest.erase(start, at + 1 - start);
  }
  httplib::detail::UrlComponents parts;
  const bool parsed = httplib::detail::parse_url(rest, parts);
  url.tls = parts.scheme == "https";
  url.host = parts.host;
  if (port == 0) port = url.tls ? 443 : 80;
  url.port = parts.port.empty() ? port : static_cast<int>(ParseDecimal(parts.port).value_or(0));
  url.path = parts.path.substr(0, parts.path.find_last_not_of('/') + 1);
  url.query = parts.query;
  const auto is_visible = [](char c) { return c > ' ' && c <= '~'; };
  if (!parsed || (!url.tls && parts.scheme != "http") || url.host.empty() ||
      !std::ranges::all_of(url.host, is_visible) || url.port <= 0 || url.port > 65535) {
    return Fail('"', Printable(rest), "\" is not a URL such as https://host:6443");
  }
  return url;
}

std::string Url::Authority() const {
  return host.find(':') == std::string::npos ? Cat(host, ':', port) : Cat('[', host, "]:", port);
}

}  // namespace ramet::http
