// What all of the gateway's calls share of Connect's JSON, as E2B uses it.
#pragma once

#include <string>
#include <string_view>

#include "lib/kube/json.h"
#include "proto/agent.pb.h"

namespace ramet::op {

// An error as Connect has them.
struct ConnectError {
  // Such as "not_found".
  std::string code;
  std::string message;
};

template <typename T = std::monostate>
using ConnectResult = Result<T, ConnectError>;

inline ConnectError Invalid(std::string message) {
  return {"invalid_argument", std::move(message)};
}
inline ConnectError Unimplemented(std::string_view what) {
  return {"unimplemented", Cat(what, " is not implemented")};
}
inline ConnectError UnexpectedResponse() {
  return {"internal", "the guest's agent gave an answer that doesn't fit the request"};
}

template <typename T>
ConnectResult<T> OrInvalid(Result<T> result, std::string_view what) {
  if (!result) return Invalid(Cat(what, ": ", result.error().message));
  return *std::move(result);
}

// The status of a reply that isn't a stream.
int HttpStatus(const ConnectError& error);
// {"code": ..., "message": ...}
std::string EncodeError(const ConnectError& error);
// The last envelope of a stream.
std::string EncodeEnd(const ConnectResult<>& ended);
ConnectError ToConnectError(const agent::Error& error);
// For a call to a husk.
ConnectError ToConnectError(const Error& error);

// A JSON string, or empty if it is absent. It has no NUL, at which system calls would cut it short.
ConnectResult<std::string> Text(const kube::Json& json, std::string_view what);
// The body of a streaming method is one envelope.
ConnectResult<kube::Json> ParseBody(std::string_view body, bool streaming);
// For a signature that is good until that many seconds after 1970.
ConnectResult<> CheckExpiry(std::string_view seconds);
// The guest user that these two headers ask for, or empty for the image's.
ConnectResult<std::string> ParseUser(std::string_view ramet_user, std::string_view authorization);

}  // namespace ramet::op
