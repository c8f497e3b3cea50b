// Which proxy a request takes, by the rules of Go's programs, and so of kubectl and skopeo.
#pragma once

#include <string>
#include <string_view>

#include "lib/http/url.h"

namespace ramet::http {

struct Proxy {
  // An http://, https:// or socks5:// URL; without a scheme it is http. The error doesn't quote it,
  // since it may have a password.
  static Result<Proxy> Parse(const std::string& text);

  Url url;
  bool socks = false;
};

// Whether `server` is reached directly: it is this machine, or in the list `no_proxy`. That has
// commas between "*", ranges, and addresses or domains with or without a port.
bool BypassesProxy(const Url& server, std::string_view no_proxy);

// What HTTPS_PROXY or HTTP_PROXY and NO_PROXY say, in either case: text for Proxy::Parse, or empty.
Result<std::string> ProxyInEnvironment(const Url& server);

}  // namespace ramet::http
