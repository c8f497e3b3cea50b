// The gateway's calls for diffs and merges, which need the token of each side.

#include <httplib.h>

#include <nlohmann/json.hpp>

#include "lib/base/retry.h"
#include "lib/http/connect.h"
#include "operator/gateway/comparison.h"
#include "operator/gateway/exchange.h"

namespace ramet::op {
namespace {

// It needn't be running. `named` has a token, and the UID of a sandbox or of a branch.
ConnectResult<Side> AuthorizeSide(const Exchange& exchange, const kube::Json& named) {
  const std::string sandbox = kube::StringAt(named, {"sandbox"});
  const std::string branch = kube::StringAt(named, {"branch"});
  if (sandbox.empty() == branch.empty()) {
    return Invalid("each side must have the UID of one Sandbox or one Branch");
  }
  const Cluster& cluster = exchange.view.cluster;
  const Side side{cluster.SandboxWithUid(sandbox), cluster.BranchWithUid(branch)};
  if ((!side.sandbox && !side.branch) || side.object().deleting) {
    return ConnectError{"not_found", Cat(Printable(sandbox + branch, 64), " was not found")};
  }
  if (exchange.view.tokens.Authorizes(side.object(), kube::StringAt(named, {"token"}))) return side;
  Audit("refuse", side.sandbox ? Sandbox::kKind : Branch::kKind, side.object(), exchange.Caller());
  return ConnectError{"unauthenticated",
                      Cat("the token for ", side.object().uid, " is not its own")};
}

ConnectResult<Comparison> PlanMerge(const Exchange& exchange, const Side& target,
                                    const kube::Json& body) {
  std::vector sides{target};
  for (const kube::Json& each : kube::At(body, {"sources"})) {
    sides.push_back(TRY(AuthorizeSide(exchange, each)));
  }
  Comparison merge = TRY(Comparison::Merge(exchange.view, std::move(sides), body));
  if (!merge.writes()) return merge;
  // A token gives no right to make objects, so it is the caller that makes this one.
  const std::string undo = kube::StringAt(body, {"undoBranch"});
  const auto is_saved = [&] {
    const BranchPtr branch = exchange.view.cluster.BranchWithUid(undo);
    return branch && !branch->deleting && !branch->status.digest.empty() &&
           branch->status.source_uid == target.sandbox->uid;
  };
  // A client can hear that it is Ready before the cache does.
  using namespace std::chrono_literals;
  if (!undo.empty() && RetryUntil(After(5s), {10ms, 200ms}, is_saved)) return merge;
  return Invalid("undoBranch must be the UID of a complete Branch of the target");
}

ConnectResult<Comparison> PlanDiff(const Exchange& exchange, const Side& after,
                                   const kube::Json& body) {
  std::vector<Side> sides;
  if (body.contains("before")) sides.push_back(TRY(AuthorizeSide(exchange, body["before"])));
  sides.push_back(after);
  return Comparison::Diff(exchange.view, std::move(sides), body);
}

}  // namespace

ConnectResult<> ServeChanges(const Exchange& exchange) {
  const kube::Json named{{"sandbox", exchange.SandboxUid()},
                         {"branch", exchange.Header(http::kBranchHeader)},
                         {"token", exchange.Header(http::kTokenHeader)}};
  const Side own = TRY(AuthorizeSide(exchange, named));
  TRY(ClaimConnection(own.object().ns));
  const kube::Json body = TRY(ParseBody(TRY(exchange.ReadBody()), /*streaming=*/true));
  const Comparison comparison =
      TRY((exchange.Method() == "Merge" ? PlanMerge : PlanDiff)(exchange, own, body));
  exchange.response.set_chunked_content_provider(
      http::kConnectStreamType,
      [comparison, caller = exchange.Caller()](size_t, httplib::DataSink& sink) {
        const auto send = [&](const std::string& envelope) {
          return sink.is_writable() && sink.write(envelope.data(), envelope.size());
        };
        const ConnectResult<> ended = comparison.Run(caller, [&](const kube::Json& event) {
          return send(http::EncodeEnvelope(kube::Serialize(event)));
        });
        if (!send(EncodeEnd(ended))) return false;
        sink.done();
        return true;
      });
  return {};
}

}  // namespace ramet::op
