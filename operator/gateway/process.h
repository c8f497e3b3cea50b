// E2B's service process.Process, in Connect's JSON, to and from the agent's protocol.
#pragma once

#include <optional>

#include "operator/gateway/protocol.h"

namespace ramet::op {

// `method` is a path's last part, such as "Start".
bool IsStreaming(std::string_view method);

ConnectResult<agent::Request> ParseRequest(std::string_view method, std::string_view body,
                                           const std::string& user);

// One message of StreamInput. The first sets the input's pid, and later ones its data.
ConnectResult<> ParseInputEvent(std::string_view payload, agent::Input& input);

// The JSON for a response of the agent's, which is untrusted: an event if `streaming`.
ConnectResult<std::string> EncodeResponse(const agent::Response& response, bool streaming);

inline constexpr std::string_view kKeepaliveEvent = R"({"event":{"keepalive":{}}})";

// Follows one command in a guest whose kernel can load no modules. That guest's agent doesn't hear
// of a request for one, so all there is to go by is what the command says as it fails.
class MissingModules {
 public:
  // The output that is to go before `response`, if that is the end of such a command.
  std::optional<agent::Response> Explain(const agent::Response& response);

 private:
  std::string tail_;
  bool on_terminal_ = false;
};

}  // namespace ramet::op
