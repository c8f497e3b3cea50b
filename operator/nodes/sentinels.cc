#include "operator/nodes/sentinels.h"

#include <nlohmann/json.hpp>

#include "lib/base/log.h"

namespace ramet::op {
namespace {

using kube::Json;

// So that a node whose only sandboxes come and go doesn't get a new pod for each.
constexpr auto kMinLifetime = std::chrono::minutes(1);

}  // namespace

Sentinels::Sentinels(const kube::Client& client, const std::string& ns, SentinelOptions options,
                     Nodes& nodes, const std::function<void(bool drain)>& on_change)
    : client_(client),
      ns_(ns),
      options_(std::move(options)),
      nodes_(nodes),
      pods_(client,
            {.resource = kube::kPods, .ns = ns, .labels = Cat(kComponentLabel, "=sentinel")},
            {.index = [](const IdlePod& pod) { return std::vector{pod.node}; },
             .on_change =
                 [on_change](const auto& before, const auto& after) {
                   on_change((before && before->deleting) != (after && after->deleting));
                 },
             .on_error = LogError}) {}

Result<> Sentinels::Start(Deadline deadline) {
  pods_.Start();
  return pods_.WaitForSync(deadline);
}

// A pod that somebody deletes by hand from an open node is only replaced.
bool Sentinels::IsDraining(const std::string& node) const {
  if (nodes_.IsGoing(node)) return true;
  return std::ranges::any_of(pods_.Find(node), [&](const auto& pod) {
    return pod->deleting && (pod->evicted || nodes_.IsCordoned(node));
  });
}

bool Sentinels::HasSafeCopy(const std::string& id) const {
  return std::ranges::any_of(nodes_.NodesWithBranch(id), [&](const HuskClientPtr& node) {
    return !nodes_.IsCordoned(node->name()) && !IsDraining(node->name());
  });
}

bool Sentinels::IsOccupied(const HuskClient& node) const {
  if (node.AnyVm(
          [](const husk::Vm& vm) { return vm.state() != husk::Vm::ENDED || vm.keeps_disks(); }))
    return true;
  const bool leaving = nodes_.IsCordoned(node.name()) || IsDraining(node.name());
  const auto at_risk = [&](const auto& snapshot) {
    return !snapshot->has_failure() && (!leaving || !HasSafeCopy(snapshot->ref().id()));
  };
  const HuskClient::Inventory inventory = node.List();
  return std::ranges::any_of(inventory.branches, at_risk) ||
         std::ranges::any_of(inventory.fork_points, at_risk);
}

Result<bool> Sentinels::Sync() {
  const kube::Time now = WallClock::now();
  bool requeue = false;
  for (const auto& pod : pods_.All()) {
    const HuskClientPtr node = nodes_.Get(pod->node);
    const bool lost = !node->connected() && Clock::now() >= node->lost_at();
    const bool needed = !lost && (!node->connected() || IsOccupied(*node));
    const bool overdue = pod->deleting && now >= pod->deadline;
    if (needed && overdue) {
      LogWarning(Cat("node ", pod->node, ": the drain's deadline has passed, and it isn't empty"));
    }
    const bool young = now < pod->created + kMinLifetime && !nodes_.IsGoing(pod->node);
    const bool stays =
        pod->deleting ? needed && !overdue && IsDraining(pod->node) : needed || young;
    if (!stays || pod->ended) TRY(Remove(*pod));
    requeue |= pod->deleting || !needed || !node->connected();
  }
  for (const HuskClientPtr& node : nodes_.All()) {
    if (options_.image.name.empty() || !node->connected() || Guards(node->name())) continue;
    if (IsOccupied(*node)) TRY(CreatePod(node->name()).In("make a sentinel pod on ", node->name()));
  }
  return requeue;
}

Result<> Sentinels::CreatePod(const std::string& node) {
  const auto lease = nodes_.LeaseOf(node);
  if (!lease) return {};
  Json pod = MakeIdlePod("sentinel", options_.image, *lease);
  pod["metadata"]["annotations"] = {{"cluster-autoscaler.kubernetes.io/safe-to-evict", "false"},
                                    {"karpenter.sh/do-not-disrupt", "true"}};
  Json& spec = pod["spec"];
  spec["nodeName"] = node;
  spec["terminationGracePeriodSeconds"] = options_.drain_seconds;
  if (!options_.priority_class.empty()) spec["priorityClassName"] = options_.priority_class;
  spec["tolerations"].push_back({{"operator", "Exists"}, {"effect", "NoExecute"}});
  pods_.Remember(TRY(client_.Create(kube::kPods, ns_, pod)));
  return {};
}

Result<> Sentinels::Remove(const IdlePod& pod) {
  return client_.Remove({kube::kPods, ns_, pod.name}, {.uid = pod.uid, .at_once = true});
}

Result<> Sentinels::RemoveAll() {
  for (const auto& pod : pods_.All()) TRY(Remove(*pod));
  return {};
}

}  // namespace ramet::op
