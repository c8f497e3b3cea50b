// Sets credentials on the requests of a guest's connection, and for that decrypts it.
//
// Each request must be for the host that the connection is to, and goes to that server on a
// connection of its own. So a server that misreads where one request ends can't take the next one's
// credential for a part of its body, and hand it back.
#pragma once

#include <atomic>

#include "lib/base/fair_share.h"
#include "shim/husk/proxy/connection.h"
#include "shim/husk/proxy/peer.h"

namespace ramet::husk::proxy {

struct Interception {
  ClientPtr client;
  // Nothing has been read from either.
  std::shared_ptr<const Fd> guest;
  Fd server;
  std::string name;
  Address address = 0;
  uint16_t port = 0;
  bool tls = false;
};

// Not thread-safe. Interceptions can outlive it.
class Interceptor {
 public:
  // Servers are verified by the system's authorities, and by those in `ca_file` if that is given.
  static Result<Interceptor> Create(const std::string& ca_file, const Timeouts& timeouts);

  // Runs it on a thread of its own, which shuts the guest's socket down at its end. The result is
  // set once what was sent to the guest is whole.
  Result<std::shared_ptr<const std::atomic<bool>>> Start(Interception interception);

  // What all interceptions use.
  struct Shared;

 private:
  explicit Interceptor(std::shared_ptr<Shared> shared) : shared_(std::move(shared)) {}

  std::shared_ptr<Shared> shared_;
};

}  // namespace ramet::husk::proxy
