// The proxy's one loop, which serves the husk and all of the node's guests. proto/proxy.proto has
// its contract.
#pragma once

#include <functional>

#include "shim/husk/proxy/connection.h"

namespace ramet::husk::proxy {

struct ServerOptions {
  // As Resolver's and Interceptor's.
  std::string dns_server;
  std::string ca_file;
  Timeouts timeouts;
  // Called once it has read all the files that it needs.
  std::function<Result<>()> confine;
};

struct Sockets {
  Fd control;
  Fd dns;
  Fd listener;
  Fd packet_log;
};

// Returns when the husk has gone.
Result<> Serve(Sockets sockets, const ServerOptions& options);

}  // namespace ramet::husk::proxy
