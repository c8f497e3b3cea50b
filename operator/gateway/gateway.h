// The HTTP gateway: E2B's protocol, and a few calls of Ramet's own. docs/api.md has the routes.
#pragma once

#include "operator/gateway/e2b/api.h"
#include "operator/gateway/server.h"

namespace ramet::op {

// `api` is null unless E2B's control plane is to be served. Returns only if it can't serve.
Error ServeGateway(const ClusterView& view, const e2b::Api* api,
                   const std::vector<Listener>& listeners);

}  // namespace ramet::op
