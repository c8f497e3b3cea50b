#include "operator/uninstall.h"

#include <nlohmann/json.hpp>

#include "lib/base/log.h"
#include "lib/base/retry.h"
#include "lib/kube/husk_lease.h"
#include "operator/branch/lifecycle.h"
#include "operator/build/context.h"
#include "operator/certificates/issuer.h"
#include "operator/pool/lifecycle.h"
#include "operator/sandbox/lifecycle.h"

namespace ramet::op {
namespace {

using namespace std::chrono_literals;

constexpr auto kMaxWait = 2min;
constexpr auto kConnectTime = 15s;

// A pod on a lost node never goes, and can't act either, so the wait ends with only a warning.
Result<> StopPods(const kube::Client& client, const kube::Ref& workload, const char* component) {
  TRY(client.Remove(workload));
  const kube::Selector pods{kube::kPods, workload.ns, Cat(kComponentLabel, "=", component), "",
                            true};
  Result<std::string> listed = std::string();
  const bool ended = RetryUntil(After(kMaxWait / 2), {500ms}, [&] {
    bool any = false;
    listed = client.List(pods, [&](const kube::Json&) { any = true; });
    return !listed || !any;
  });
  TRY(listed);
  if (!ended) LogWarning("a pod of ", workload.name, " has not gone");
  return {};
}

Result<> CleanNodes(const Nodes& nodes) {
  const std::vector<HuskClientPtr> all = nodes.All();
  std::vector<Result<>> results(all.size());
  std::vector<Thread> threads;
  const Deadline deadline = After(kConnectTime);
  for (size_t i = 0; i < all.size(); ++i) {
    all[i]->WaitUntilConnected(deadline);
    if (all[i]->connected()) {
      threads.emplace_back([&, i](const std::stop_token&) { results[i] = all[i]->Retire(); });
    } else {
      LogWarning("node ", all[i]->name(), " doesn't answer, and is left as it is");
    }
  }
  threads.clear();
  for (const Result<>& result : results) TRY(result);
  return {};
}

// Marks every object as Uninstalled, and removes its finalizer. Objects can be edited or deleted
// meanwhile, so it goes on until a whole round has no conflict.
Result<> ReleaseObjects(Cluster& cluster, bool nodes_are_clean) {
  const kube::Time now = WallClock::now();
  const char* message = nodes_are_clean
                            ? "Ramet has been uninstalled, and its nodes wiped."
                            : "Ramet has been uninstalled. Installing it brings this back.";
  const auto mark = [&](const auto& object, const Rules& rules, Reason reason) {
    auto status = object.status;
    ApplyVerdict(Judge(rules, {reason, message}, now, status), object.generation, now, status);
    return cluster.WriteStatus(object, status);
  };
  const auto release_all = [&]() -> Result<> {
    const Reason for_sandboxes = nodes_are_clean ? Reason::kNodesWiped : Reason::kUninstalled;
    for (SandboxPtr sandbox : cluster.All()) {
      if (!sandbox->finished() && !HasReason(sandbox->status, for_sandboxes)) {
        sandbox = TRY(mark(*sandbox, SandboxRules(), for_sandboxes));
      }
      if (sandbox->HasFinalizer(kFinalizer)) TRY(cluster.SetFinalizer(*sandbox, false));
    }
    for (BranchPtr branch : cluster.AllBranches()) {
      if (!branch->status.failed) branch = TRY(mark(*branch, BranchRules(), Reason::kUninstalled));
      if (branch->HasFinalizer(kFinalizer)) TRY(cluster.SetFinalizer(*branch, false));
    }
    for (const PoolPtr& pool : cluster.AllPools())
      TRY(mark(*pool, PoolRules(), Reason::kUninstalled));
    for (const BuildPtr& build : cluster.AllBuilds())
      TRY(mark(*build, BuildRules(), Reason::kUninstalled));
    return {};
  };
  return RetryUntil(After(kMaxWait), {200ms}, release_all);
}

}  // namespace

Result<> Uninstall(const kube::Client& client, const Options& options, const Dialer& dialer,
                   bool clean_nodes) {
  const std::string& ns = options.lease_namespace;
  TRY(StopPods(client, {kube::kDeployments, ns, "ramet-operator"}, "operator"));

  Cluster cluster(client, {});
  Nodes nodes(client, ns, dialer, {[](const std::string&) {}, [] {}, [] {}});
  Sentinels sentinels(client, ns, {}, nodes, [](bool) {});
  TRY(cluster.Start(After(kMaxWait)));
  TRY(nodes.Start(After(kMaxWait)));
  TRY(sentinels.Start(After(kMaxWait)));
  if (clean_nodes) TRY(CleanNodes(nodes));
  TRY(ReleaseObjects(cluster, clean_nodes));
  TRY(sentinels.RemoveAll());

  TRY(StopPods(client, {kube::kDaemonSets, ns, "ramet-husk"}, "husk"));
  for (const HuskClientPtr& node : nodes.All()) {
    TRY(client.Remove({kube::kLeases, ns, kube::HuskLeaseName(node->name())}));
  }
  TRY(client.Remove({kube::kLeases, ns, kLeaderLease}));
  TRY(client.Remove({kube::kSecrets, ns, kHuskSecret}));
  return client.Remove({kube::kSecrets, ns, kAuthoritySecret});
}

}  // namespace ramet::op
