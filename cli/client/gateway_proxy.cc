#include "cli/client/gateway_proxy.h"

#include <nlohmann/json.hpp>

#include "lib/base/random.h"
#include "lib/http/base64.h"
#include "lib/http/connect.h"

namespace ramet::cli {
namespace {

using kube::Json;
using kube::StringAt;

constexpr const char* kProxy =
    "/api/v1/namespaces/ramet-system/services/https:ramet-gateway:https/proxy";
constexpr std::chrono::seconds kPingTimeout{10};

// Adds advice to the API server's own errors about reaching the gateway.
Error Explain(const Error& error) {
  const auto says = [&](const char* text) { return error.message.find(text) != std::string::npos; };
  if (says("ramet-gateway:https") && kube::IsForbidden(error)) {
    return Fail(error.message, "\nTo run commands, you or a group of yours must be in the chart's ",
                "gateway.subjects.");
  }
  if (says("ramet-gateway") || says("error trying to reach service")) {
    return Fail("can't reach Ramet's gateway: ", error.message,
                "\nCheck that ramet-operator is running, in the namespace ramet-system.");
  }
  return error;
}

}  // namespace

Result<std::string> ReadToken(const Cluster& cluster, const Json& object) {
  const kube::Ref ref{kube::kSecrets, cluster.ns, StringAt(object, {"status", "tokenSecretName"})};
  const Json secret =
      TRY(cluster.client.Get(ref).In("read the token of ", StringAt(object, {"metadata", "name"})));
  return http::DecodeBase64(StringAt(secret, {"data", "token"})).In(ref.name);
}

Result<> PingGateway(const kube::Client& client) {
  const Result<std::string> reply =
      client.Send({.path = Cat(kProxy, "/livez"), .patience = kPingTimeout});
  return reply ? Result<>() : Explain(reply.error());
}

Result<std::string> SendToGateway(const kube::Client& client, kube::Request request) {
  request.method = "POST";
  request.path.insert(0, kProxy);
  request.headers.emplace_back(http::kAuditHeader, Hex(TRY(RandomBytes(16))));
  Result<std::string> reply = client.Send(std::move(request));
  if (!reply) return Explain(reply.error());
  return reply;
}

}  // namespace ramet::cli
