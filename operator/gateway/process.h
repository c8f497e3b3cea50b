// E2B's service process.Process, in Connect's JSON, to and from the agent's protocol.
#pragma once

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

}  // namespace ramet::op
