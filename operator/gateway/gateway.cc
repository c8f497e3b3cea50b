#include "operator/gateway/gateway.h"

#include <httplib.h>

#include <nlohmann/json.hpp>

#include "lib/base/text.h"
#include "operator/gateway/exchange.h"

namespace ramet::op {
namespace {

// No route of the gateway's own is longer, and httplib matches them with a recursive regex.
constexpr size_t kMaxPathBytes = 512;
constexpr std::array<std::string_view, 3> kMethodsWithBodies{"POST", "PUT", "DELETE"};

ConnectResult<> ServeHealth(const Exchange& exchange) {
  TRY(exchange.Authorize());
  exchange.Reply("", 204);
  return {};
}

std::string EncodeHttpError(const Error& error) {
  return kube::Serialize({{"code", error.code}, {"message", error.message}});
}

// Its keys and values are escaped twice over, and then once more as a parameter.
Labels ParseMetadata(const std::string& text) {
  httplib::Params pairs;
  httplib::detail::parse_query_text(text, pairs);
  Labels metadata;
  for (const auto& [key, value] : pairs) {
    metadata[httplib::decode_path_component(key)] = httplib::decode_path_component(value);
  }
  return metadata;
}

// It is split before it is decoded, since a template's name can have a slash.
std::vector<std::string> SegmentsOf(std::string_view target) {
  std::vector<std::string> segments;
  for (const std::string_view each : Split(target.substr(0, target.find('?')), '/')) {
    if (!each.empty()) segments.push_back(httplib::decode_path_component(std::string(each)));
  }
  return segments;
}

Result<e2b::Reply> CallApi(const Exchange& exchange, const e2b::Api* api) {
  if (api == nullptr) return Error{"E2B's API is turned off; set the chart's e2b.enabled", 501};
  const httplib::Request& request = exchange.request;
  const bool secure =
      ClientConnection::Current().IsSecure() || exchange.Header("X-Forwarded-Proto") == "https";
  e2b::Call call{.method = request.method,
                 .path = request.path,
                 .segments = SegmentsOf(request.target),
                 .origin = Cat(secure ? "https" : "http", "://", exchange.Header("Host")),
                 .metadata = ParseMetadata(request.get_param_value("metadata")),
                 .idempotency_key = exchange.Header("Idempotency-Key"),
                 .caller = exchange.Caller(),
                 .client_is_connected = [&] { return exchange.ClientIsConnected(); }};
  // A list can come as one parameter with commas, or as several.
  for (const auto& [name, value] : request.params) {
    if (const auto [it, added] = call.query.emplace(name, value); !added) it->second += "," + value;
  }
  TRY(api->Authenticate(exchange.Header("X-API-Key"), call));
  const ConnectResult<> claimed = ClaimConnection(call.ns);
  const ConnectResult<std::string> body = claimed ? exchange.ReadBody() : claimed.error();
  if (!body) return Error{body.error().message, HttpStatus(body.error())};
  return api->Serve(call, *body);
}

void ServeApi(const Exchange& exchange, const e2b::Api* api) {
  const Result<e2b::Reply> reply = CallApi(exchange, api);
  if (reply) {
    if (!reply->next_token.empty()) exchange.response.set_header("X-Next-Token", reply->next_token);
    return exchange.Reply(reply->body, reply->status);
  }
  const int status = reply.error().code >= 400 ? reply.error().code : 500;
  // The SDKs would otherwise repeat some, and so perhaps a capture.
  exchange.response.set_header("Should-Retry", "false");
  exchange.Reply(EncodeHttpError({reply.error().message, status}), status);
}

ConnectResult<> Route(const Exchange& exchange, const e2b::Api* api) {
  using Serve = ConnectResult<> (*)(const Exchange&);
  static const std::map<std::string, Serve> kRoutes = {
      {"GET /health", ServeHealth},
      {"GET /files", ServeDownload},
      {"POST /files", ServeUpload},
      {"PUT /uploads/", ServeBuildUpload},
      {"POST /uploads/", ServeBuildUpload},
      {"POST /process.Process/", ServeProcess},
      {"POST /process.Process/StreamInput", ServeInputStream},
      {"POST /filesystem.Filesystem/", ServeFilesystem},
      {"POST /ramet.Branch/", ServeBranch},
      {"POST /ramet.Changes/Diff", ServeChanges},
      {"POST /ramet.Changes/Merge", ServeChanges},
      {"POST /ramet.Sandbox/Decisions", ServeDecisions},
      {"POST /ramet.Sandbox/Errand", ServeErrand},
      {"POST /ramet.Sandbox/Logs", ServeLogs},
      {"POST /ramet.Sandbox/Usage", ServeUsage}};
  const std::string route = Cat(exchange.request.method, " ", exchange.request.path);
  const bool for_guest = exchange.Port() != kAgentPort;
  // It listens only once the caches are filled, so this serves all of a pod's probes.
  if (route == "GET /livez" && !for_guest) {
    exchange.response.set_content("ok\n", "text/plain");
    return {};
  }
  if (for_guest) return ServePort(exchange);
  for (const std::string& name : {route, route.substr(0, route.rfind('/') + 1)}) {
    if (const auto found = kRoutes.find(name); found != kRoutes.end())
      return found->second(exchange);
  }
  if (!exchange.request.has_header("X-API-Key")) return Unimplemented(Printable(route, 128));
  ServeApi(exchange, api);
  return {};
}

}  // namespace

Error ServeGateway(const ClusterView& view, const e2b::Api* api,
                   const std::vector<Listener>& listeners) {
  const auto serve = [api](const Exchange& exchange) {
    const ConnectResult<> served = Route(exchange, api);
    if (served) return;
    const int status = HttpStatus(served.error());
    // Whoever holds a signed URL knows nothing of Connect.
    exchange.Reply(exchange.request.has_param("signature")
                       ? EncodeHttpError({served.error().message, status})
                       : EncodeError(served.error()),
                   status);
  };
  return ServeHttp(listeners, [&](httplib::Server& server) {
    server.set_pre_routing_handler(
        [&](const httplib::Request& request, httplib::Response& response) {
          // httplib would compress each small reply for a client that offers to take that.
          const_cast<httplib::Request&>(request).headers.erase("Accept-Encoding");
          const Exchange exchange{view, request, response};
          const bool has_body = request.get_header_value_u64("Content-Length") > 0 ||
                                request.has_header("Transfer-Encoding");
          // Only a route's handler is given a body to read.
          if (std::ranges::count(kMethodsWithBodies, request.method) > 0 && has_body &&
              exchange.Port() == kAgentPort && request.path.size() <= kMaxPathBytes) {
            return httplib::Server::HandlerResponse::Unhandled;
          }
          serve(exchange);
          return httplib::Server::HandlerResponse::Handled;
        });
    const auto serve_with_body = [&](const httplib::Request& request, httplib::Response& response,
                                     const httplib::ContentReader& reader) {
      serve({view, request, response, &reader});
    };
    server.Post(".*", serve_with_body);
    server.Put(".*", serve_with_body);
    server.Delete(".*", serve_with_body);
  });
}

}  // namespace ramet::op
