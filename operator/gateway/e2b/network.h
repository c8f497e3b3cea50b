// E2B's settings of a sandbox's network, as a Sandbox's rules.
#pragma once

#include <optional>

#include "operator/gateway/e2b/context.h"

namespace ramet::op::e2b {

struct NetworkRequest {
  // Empty if the template's rules are to stay. Its headers name no Secret yet.
  std::optional<Network> network;
  // The headers' values, by their keys.
  SecretData values;
};

// `internet` is allow_internet_access, which can be null.
Result<NetworkRequest> ParseNetwork(const kube::Json& network, const kube::Json& internet);
// As far as it can be given before there is a Secret.
Network WithoutHeaders(Network network);

// Returns once the rules are in force. The values go in a Secret that the Sandbox owns.
Result<SandboxPtr> SetNetwork(const Context& context, const Sandbox& sandbox,
                              NetworkRequest request);
// The headers that this API has given the source, for a fork that is to have them in its own right.
// Its network is empty if there are none.
Result<NetworkRequest> CopyHeaders(const Context& context, const Sandbox& source);

}  // namespace ramet::op::e2b
