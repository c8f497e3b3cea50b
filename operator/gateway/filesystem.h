// E2B's service filesystem.Filesystem, in Connect's JSON, to and from the agent's errands.
#pragma once

#include <vector>

#include "operator/gateway/protocol.h"

namespace ramet::op {

inline constexpr std::string_view kWatchMethod = "WatchDir";
inline constexpr std::string_view kWatchKeepalive = R"({"keepalive":{}})";

ConnectResult<agent::Request> ParseFileRequest(std::string_view method, std::string_view body,
                                               const std::string& user);

// One reply, or for a watch any number of events. The response is untrusted.
ConnectResult<std::vector<std::string>> EncodeFileResponse(agent::Errand::Kind kind,
                                                           const agent::Response& response);

// The file's metadata, as an object.
kube::Json EncodeAttributes(const agent::Entry& entry);

}  // namespace ramet::op
