#include "operator/gateway/protocol.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "lib/base/text.h"
#include "lib/base/time.h"
#include "lib/http/base64.h"
#include "lib/http/connect.h"
#include "lib/kube/values.h"

namespace ramet::op {

using kube::Json;

int HttpStatus(const ConnectError& error) {
  // E2B's clients take 502 to mean that the sandbox isn't running.
  constexpr std::array<std::pair<std::string_view, int>, 10> kStatuses{
      {{"invalid_argument", 400},
       {"unauthenticated", 401},
       {"not_found", 404},
       {"already_exists", 409},
       {"failed_precondition", 412},
       {"resource_exhausted", 429},
       {"data_loss", 507},
       {"unimplemented", 501},
       {"unavailable", 502},
       {"deadline_exceeded", 504}}};
  for (const auto& [code, status] : kStatuses) {
    if (code == error.code) return status;
  }
  return 500;
}

std::string EncodeError(const ConnectError& error) {
  return kube::Serialize({{"code", error.code}, {"message", error.message}});
}

std::string EncodeEnd(const ConnectResult<>& ended) {
  return http::EncodeEnvelope(ended ? "{}" : Cat(R"({"error":)", EncodeError(ended.error()), "}"),
                              /*last=*/true);
}

ConnectError ToConnectError(const agent::Error& error) {
  std::string message = Printable(error.message());
  switch (error.code()) {
    case agent::Error::INVALID_ARGUMENT:
    case agent::Error::START_FAILED:
      return Invalid(std::move(message));
    case agent::Error::NOT_FOUND:
      return {"not_found", std::move(message)};
    case agent::Error::UNIMPLEMENTED:
      return {"unimplemented", std::move(message)};
    case agent::Error::RESOURCE_EXHAUSTED:
      return {"resource_exhausted", std::move(message)};
    case agent::Error::ALREADY_EXISTS:
      return {"already_exists", std::move(message)};
    case agent::Error::DISK_FULL:
      return {"data_loss", std::move(message)};
    default:
      return {"internal", std::move(message)};
  }
}

ConnectError ToConnectError(const Error& error) {
  if (error.code == ENOSPC) return {"resource_exhausted", error.message};
  return {error.code == EINVAL ? "invalid_argument" : "unavailable", error.message};
}

ConnectResult<std::string> Text(const Json& json, std::string_view what) {
  if (!json.is_null() && !json.is_string()) return Invalid(Cat(what, " must be a string"));
  std::string text = kube::StringAt(json, {});
  if (text.find('\0') != std::string::npos) return Invalid(Cat(what, " has a NUL character"));
  return text;
}

ConnectResult<Json> ParseBody(std::string_view body, bool streaming) {
  std::optional<http::Envelope> envelope;
  if (streaming) {
    http::EnvelopeReader reader;
    reader.Append(body);
    envelope = TRY(OrInvalid(reader.Next(), "the request"));
    if (!envelope) return Invalid("the request must be one whole Connect envelope");
    body = envelope->payload;
  }
  Json json = TRY(OrInvalid(kube::ParseJson(body), "the request"));
  if (!json.is_object()) return Invalid("the request must be a JSON object");
  return json;
}

ConnectResult<> CheckExpiry(std::string_view seconds) {
  const std::optional<uint32_t> end = ParseDecimal(seconds);
  if (end && WallClock::now() < kube::Time(std::chrono::seconds(*end))) return {};
  return ConnectError{"unauthenticated", "signature is already expired"};
}

ConnectResult<std::string> ParseUser(std::string_view ramet_user, std::string_view authorization) {
  constexpr std::string_view kBasic = "Basic ";
  std::string user(ramet_user);
  if (user.empty() && authorization.size() > kBasic.size() &&
      strncasecmp(authorization.data(), kBasic.data(), kBasic.size()) == 0) {
    user = TRY(OrInvalid(http::DecodeBase64(authorization.substr(kBasic.size())), "Authorization"));
    user.resize(std::min(user.size(), user.find(':')));
  }
  if (user.size() > 256 || !std::ranges::all_of(user, [](char c) { return c > ' ' && c <= '~'; })) {
    return Invalid("the user must be a name or a number, in ASCII without spaces");
  }
  return user;
}

}  // namespace ramet::op
