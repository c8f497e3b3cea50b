// Asks a proxy for a connection to a server: by CONNECT, with or without TLS, or by SOCKS 5.
#pragma once

#include <thread>

#include "lib/base/fd.h"
#include "lib/http/proxy.h"
#include "lib/http/trust.h"

namespace ramet::http {

struct Tunnel {
  // Leads to the server, for as long as `relay` lives.
  Fd socket;
  // Only for a proxy that has TLS of its own.
  std::jthread relay;
};

// `socket` is connected to the proxy, which looks up the server's name. `trust` is for the proxy.
Result<Tunnel> OpenTunnel(Fd socket, const Proxy& proxy, const Trust& trust, const Url& server,
                          Deadline deadline);

}  // namespace ramet::http
