#include "cli/changes/client.h"

#include <nlohmann/json.hpp>

#include "cli/client/branch.h"
#include "cli/client/gateway_proxy.h"
#include "cli/client/sandbox.h"
#include "lib/http/base64.h"
#include "lib/http/connect.h"
#include "lib/paths/paths.h"

namespace ramet::cli {
namespace {

// A node may first have to load a large snapshot, or wait for its turn.
constexpr std::chrono::minutes kComparisonPatience{30};

Result<> EndOfStream(const kube::Json& last) {
  const kube::Json& error = kube::At(last, {"error"});
  if (error.is_null()) return {};
  const std::string code = kube::StringAt(error, {"code"});
  return Error{Printable(kube::StringAt(error, {"message"}), 2048),
               code == "unavailable" || code == "internal" ? 0 : kTurnedDown};
}

}  // namespace

Result<kube::Json> GetSandboxOrBranch(const Cluster& cluster, const std::string& argument) {
  if (argument.starts_with('/')) return Fail("put -- before the path ", paths::Quote(argument));
  if (BranchName(argument) != argument) return GetCompleteBranch(cluster, BranchName(argument));
  if (!argument.empty() && SandboxName(argument) == argument) {
    const Result<kube::Json> sandbox = cluster.client.Get({kSandboxes, cluster.ns, argument});
    if (!sandbox && kube::IsNotFound(sandbox.error()) &&
        cluster.client.Get({kBranches, cluster.ns, argument})) {
      return GetCompleteBranch(cluster, argument);
    }
  }
  kube::Json sandbox = TRY(GetSandboxWithDisk(cluster, SandboxName(argument)));
  if (!kube::StringAt(sandbox, {"status", "readyTime"}).empty()) return sandbox;
  return Fail("sandbox ", SandboxName(argument), " is not running yet: ", DescribeState(sandbox));
}

Result<kube::Json> SideOf(const Cluster& cluster, const kube::Json& object) {
  const std::string token = TRY(ReadToken(cluster, object));
  return kube::Json{{kube::StringAt(object, {"kind"}) == "Branch" ? "branch" : "sandbox",
                     kube::StringAt(object, {"metadata", "uid"})},
                    {"token", token}};
}

Result<> Compare(const Cluster& cluster, const char* method, const kube::Json& own,
                 const kube::Json& body, const TakeEvent& take, const std::stop_token& stop) {
  const bool branch = own.contains("branch");
  // GatewayClient::Follow says why the connection is closed.
  kube::Request request{.path = Cat("/ramet.Changes/", method),
                        .headers = {{"Content-Type", http::kConnectStreamType},
                                    {"Connection", "close"},
                                    {branch ? http::kBranchHeader : http::kSandboxHeader,
                                     kube::StringAt(own, {branch ? "branch" : "sandbox"})},
                                    {http::kTokenHeader, kube::StringAt(own, {"token"})}}};
  request.body = http::EncodeEnvelope(kube::Serialize(body));
  request.patience = kComparisonPatience;
  request.stop = stop;
  http::EnvelopeReader reader;
  std::optional<Result<>> end;
  request.receive = [&](std::string_view bytes) -> Result<> {
    reader.Append(bytes);
    while (const std::optional<http::Envelope> envelope = TRY(reader.Next())) {
      const kube::Json message = TRY(kube::ParseJson(envelope->payload).In("the gateway's reply"));
      if (envelope->last) {
        end = EndOfStream(message);
      } else if (const Result<> taken = message.contains("keepalive") ? Result<>() : take(message);
                 !taken) {
        return *(end = taken);
      }
    }
    return {};
  };
  const Result<std::string> sent = SendToGateway(cluster.client, std::move(request));
  if (end) return *end;
  if (sent) return Fail("the gateway closed the stream");
  const int status = sent.error().code;
  return Error{sent.error().message, status >= 400 && status < 500 ? kTurnedDown : 0};
}

Result<> DiffFiles(const Cluster& cluster, const std::vector<std::string>& names, kube::Json body,
                   const TakeEvent& take, const std::stop_token& stop) {
  std::vector<kube::Json> sides;
  for (const std::string& name : names) {
    sides.push_back(TRY(SideOf(cluster, TRY(GetSandboxOrBranch(cluster, name)))));
  }
  if (sides.size() > 1) body["before"] = sides.front();
  return Compare(cluster, "Diff", sides.back(), body, take, stop);
}

std::string ShownPath(const kube::Json& entry) {
  const Result<std::string> exact = http::DecodeBase64(kube::StringAt(entry, {"pathBase64"}));
  return paths::Quote(exact && !exact->empty() ? *exact : kube::StringAt(entry, {"path"}));
}

}  // namespace ramet::cli
