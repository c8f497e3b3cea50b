// E2B's service process.Process, in Connect's JSON, to and from the agent's protocol.
#pragma once

#include <string>
#include <string_view>

#include "lib/base/result.h"
#include "proto/agent.pb.h"

namespace ramet::op {

// An error as Connect has them.
struct Refusal {
  // Such as "not_found".
  std::string code;
  std::string message;
};

// The status of a reply that isn't a stream.
int HttpStatus(const Refusal& refusal);
// {"code": ..., "message": ...}
std::string EncodeRefusal(const Refusal& refusal);
Refusal RefusalOf(const agent::Error& error);

// `method` is a path's last part, such as "Start".
bool IsStreaming(std::string_view method);

// The guest user that these two headers ask for, or empty for the image's.
Result<std::string, Refusal> ParseUser(std::string_view ramet_user, std::string_view authorization);
// The body of a streaming method is one envelope.
Result<agent::Request, Refusal> ParseRequest(std::string_view method, std::string_view body,
                                             const std::string& user);

// The JSON for a response of the agent's, which is untrusted: an event if `streaming`.
Result<std::string, Refusal> EncodeResponse(const agent::Response& response, bool streaming);

inline constexpr std::string_view kKeepaliveEvent = R"({"event":{"keepalive":{}}})";

}  // namespace ramet::op
