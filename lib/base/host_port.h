#pragma once

#include "lib/base/result.h"
#include "lib/base/text.h"

namespace ramet {

struct HostPort {
  // An IPv6 address needs no brackets, since a pod's spec can't add them to `$(NODE_IP):7443`.
  static Result<HostPort> Parse(std::string_view text) {
    const size_t colon = text.rfind(':');
    const uint32_t port = ParseDecimal(text.substr(colon + 1)).value_or(0);
    if (colon == std::string_view::npos || port == 0 || port > UINT16_MAX)
      return Fail('"', Printable(text), "\" is not HOST:PORT");
    std::string_view host = text.substr(0, colon);
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
    return HostPort{std::string(host), static_cast<uint16_t>(port)};
  }

  bool is_ipv6() const { return host.find(':') != std::string::npos; }
  std::string Format() const {
    return is_ipv6() ? Cat('[', host, "]:", port) : Cat(host, ':', port);
  }

  // With no brackets.
  std::string host;
  uint16_t port = 0;
};

}  // namespace ramet
