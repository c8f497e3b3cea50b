// cpp-httplib's client, through a proxy of any kind. The library's own way knows only plain HTTP
// proxies, and sends their password on to the server.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "lib/http/proxy.h"
#include "lib/http/trust.h"

namespace httplib {
class ClientImpl;
}

namespace ramet::http {

struct Route {
  std::optional<Proxy> proxy;
  // For the proxy's own certificate.
  Trust trust;
  // Told why, when a request is about to fail at the proxy.
  std::function<void(const Error&)> on_failure;
};

// It doesn't verify the server until the caller has told its context to.
Result<std::unique_ptr<httplib::ClientImpl>> MakeClient(const Url& server, Route route);
// Only for the client of a server with TLS.
SSL_CTX* ContextOf(httplib::ClientImpl& client);

}  // namespace ramet::http
