#include "operator/nodes/sentinels.h"

#include <nlohmann/json.hpp>

#include "lib/base/log.h"

namespace ramet::op {
namespace {

using kube::Json;

// So that a node whose only sandboxes come and go doesn't get a new pod for each.
constexpr auto kMinLifetime = std::chrono::minutes(1);

Json Container(const std::string& image) {
  return {{"name", "sentinel"},
          {"image", image},
          {"imagePullPolicy", "IfNotPresent"},
          // As PID 1 it ignores SIGTERM.
          {"command", Json::array({"sleep", "infinity"})},
          {"securityContext",
           {{"runAsNonRoot", true},
            {"runAsUser", 65532},
            {"allowPrivilegeEscalation", false},
            {"readOnlyRootFilesystem", true},
            {"capabilities", {{"drop", Json::array({"ALL"})}}},
            {"seccompProfile", {{"type", "RuntimeDefault"}}}}}};
}

}  // namespace

Sentinels::Pod::Pod(const Json& json)
    : Object(json), node(kube::StringAt(json, {"spec", "nodeName"})) {
  const std::string phase = kube::StringAt(json, {"status", "phase"});
  ended = phase == "Failed" || phase == "Succeeded";
  for (const Json& condition : kube::At(json, {"status", "conditions"})) {
    evicted |= kube::StringAt(condition, {"reason"}) == "EvictionByEvictionAPI";
  }
  const auto time = kube::ParseTime(kube::StringAt(json, {"metadata", "deletionTimestamp"}));
  if (time) deadline = *time;
}

Sentinels::Sentinels(const kube::Client& client, const std::string& ns, SentinelOptions options,
                     Nodes& nodes, const std::function<void(bool drain)>& on_change)
    : client_(client),
      ns_(ns),
      options_(std::move(options)),
      nodes_(nodes),
      pods_(client,
            {.resource = kube::kPods, .ns = ns, .labels = Cat(kComponentLabel, "=sentinel")},
            {.index = [](const Pod& pod) { return std::vector{pod.node}; },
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
    const bool stays = pod->deleting ? needed && !overdue && IsDraining(pod->node)
                                     : needed || now < pod->created + kMinLifetime;
    if (!stays || pod->ended) TRY(Remove(*pod));
    requeue |= pod->deleting || !needed || !node->connected();
  }
  for (const HuskClientPtr& node : nodes_.All()) {
    if (options_.image.empty() || !node->connected() || !pods_.Find(node->name()).empty()) continue;
    if (IsOccupied(*node)) TRY(CreatePod(node->name()).In("make a sentinel pod on ", node->name()));
  }
  return requeue;
}

Result<> Sentinels::CreatePod(const std::string& node) {
  const auto lease = nodes_.LeaseOf(node);
  if (!lease) return {};
  Json pod{{"apiVersion", "v1"}, {"kind", "Pod"}};
  Json& metadata = pod["metadata"];
  metadata["generateName"] = "ramet-sentinel-";
  metadata["labels"][kComponentLabel] = "sentinel";
  metadata["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"] = "false";
  metadata["annotations"]["karpenter.sh/do-not-disrupt"] = "true";
  // kubectl drains a pod that has no controller only with --force.
  metadata["ownerReferences"].push_back({{"apiVersion", kube::kLeases.api_version},
                                         {"kind", "Lease"},
                                         {"name", lease->name},
                                         {"uid", lease->uid},
                                         {"controller", true}});
  Json& spec = pod["spec"];
  spec["nodeName"] = node;
  spec["terminationGracePeriodSeconds"] = options_.drain_seconds;
  if (!options_.priority_class.empty()) spec["priorityClassName"] = options_.priority_class;
  spec["automountServiceAccountToken"] = false;
  spec["enableServiceLinks"] = false;
  spec["tolerations"].push_back({{"operator", "Exists"}, {"effect", "NoExecute"}});
  spec["containers"].push_back(Container(options_.image));
  for (const std::string& name : options_.pull_secrets) {
    spec["imagePullSecrets"].push_back({{"name", name}});
  }
  pods_.Remember(TRY(client_.Create(kube::kPods, ns_, pod)));
  return {};
}

Result<> Sentinels::Remove(const Pod& pod) {
  return client_.Remove({kube::kPods, ns_, pod.name}, {.uid = pod.uid, .at_once = true});
}

Result<> Sentinels::RemoveAll() {
  for (const auto& pod : pods_.All()) TRY(Remove(*pod));
  return {};
}

}  // namespace ramet::op
