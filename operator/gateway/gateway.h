// The HTTP server through which clients run commands in sandboxes. docs/api.md has its protocol.
#pragma once

#include <string>

#include "operator/pass.h"

namespace ramet::op {

// Listens on "host:port", and returns only if it fails.
Error ServeGateway(const World& world, const std::string& address);

}  // namespace ramet::op
