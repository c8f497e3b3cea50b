#include "operator/scheduling/placeholders.h"

#include <nlohmann/json.hpp>

#include "lib/base/log.h"

namespace ramet::op {
namespace {

using kube::Json;

constexpr const char* kOrderLabel = "ramet.dev/order";
constexpr const char* kHostNameLabel = "kubernetes.io/hostname";
// As these are used up, more are made.
constexpr uint64_t kMostPodsPerOrder = 16;
constexpr size_t kMostOrders = 32;

// False if no new node could both run a husk and match the selector.
bool AddHuskSelector(const Json& scheduling, Labels& selector) {
  for (const auto& [key, value] : kube::At(scheduling, {"nodeSelector"}).items()) {
    const std::string wanted = kube::StringAt(value, {});
    if (selector.try_emplace(key, wanted).first->second != wanted) return false;
  }
  return !selector.contains(kHostNameLabel);
}

Json ShunIdlePods() {
  const Json components{{"key", kComponentLabel},
                        {"operator", "In"},
                        {"values", Json::array({"sentinel", "placeholder"})}};
  Json term{{"topologyKey", kHostNameLabel}};
  term["labelSelector"]["matchExpressions"].push_back(components);
  Json affinity;
  affinity["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"].push_back(term);
  return affinity;
}

}  // namespace

Placeholders::Placeholders(const kube::Client& client, const kube::Ref& owner, IdleImage image,
                           std::string husk_scheduling, const Nodes& nodes,
                           const Sentinels& sentinels, const std::function<void()>& on_change)
    : client_(client),
      owner_(owner),
      image_(std::move(image)),
      husk_scheduling_(std::move(husk_scheduling)),
      nodes_(nodes),
      sentinels_(sentinels),
      on_change_(on_change),
      pods_(
          client,
          {.resource = kube::kPods, .ns = owner.ns, .labels = Cat(kComponentLabel, "=placeholder")},
          {.on_change = [on_change](const auto&, const auto&) { on_change(); },
           .on_error = LogError}) {}

Result<> Placeholders::Start(Deadline deadline) {
  pods_.Start();
  return pods_.WaitForSync(deadline);
}

void Placeholders::Set(const std::string& uid, std::optional<Demand> demand) {
  {
    const std::scoped_lock lock(mutex_);
    const auto found = demands_.find(uid);
    if (found == demands_.end() ? !demand : found->second == demand) return;
    if (demand) {
      demands_[uid] = *std::move(demand);
    } else {
      demands_.erase(found);
    }
  }
  on_change_();
}

std::map<std::string, Placeholders::Order> Placeholders::TakeOrders(const Json& scheduling) const {
  std::map<std::string, Order> orders;
  const std::scoped_lock lock(mutex_);
  for (const auto& [uid, demand] : demands_) {
    Labels selector = demand.selector;
    if (!AddHuskSelector(scheduling, selector)) continue;
    const std::string label = Cat(std::hash<std::string>()(kube::Serialize(selector)));
    if (orders.size() == kMostOrders && !orders.contains(label)) continue;
    Order& order = orders[label];
    order.selector = std::move(selector);
    order.largest_bytes = std::max(order.largest_bytes, demand.memory_bytes);
    order.total_bytes += demand.memory_bytes;
  }
  return orders;
}

// New nodes are taken to be like the smallest that matches now.
void Placeholders::Size(Order& order) const {
  uint64_t node_bytes = 0;
  double overcommit = 1;
  for (const HuskClientPtr& node : nodes_.All()) {
    const auto lease = nodes_.LeaseOf(node->name());
    if (!lease || !lease->husk || !nodes_.Matches(node->name(), order.selector)) continue;
    if (node_bytes == 0 || lease->husk->memory_bytes < node_bytes)
      node_bytes = lease->husk->memory_bytes;
    overcommit = std::max(overcommit, node->capacity().overcommit());
  }
  const auto reserved = static_cast<uint64_t>(static_cast<double>(order.total_bytes) / overcommit);
  order.count = node_bytes == 0 ? 1 : std::min(reserved / node_bytes + 1, kMostPodsPerOrder);
  // Half of a node is surely allocatable.
  order.request_bytes = std::max(order.largest_bytes, std::min(reserved, node_bytes / 2));
}

Result<> Placeholders::Sync() {
  const bool enabled = !image_.name.empty() && !husk_scheduling_.empty();
  const Json scheduling = enabled ? TRY(kube::ParseJson(husk_scheduling_)) : Json();
  std::map<std::string, Order> orders;
  if (enabled) orders = TakeOrders(scheduling);
  for (auto& [label, order] : orders) Size(order);

  auto pods = pods_.All();
  // Those that have brought a node already are the last to go.
  std::ranges::stable_partition(pods, [](const auto& pod) { return !pod->node.empty(); });
  for (const auto& pod : pods) {
    const auto order = orders.find(std::string(pod->Label(kOrderLabel)));
    const bool spent =
        pod->ended || pod->deleting || sentinels_.Guards(pod->node) || nodes_.IsCordoned(pod->node);
    if (!spent && order != orders.end() && order->second.count > 0 &&
        pod->requested_bytes >= order->second.largest_bytes) {
      --order->second.count;
    } else {
      TRY(client_.Remove({kube::kPods, pod->ns, pod->name}, {.uid = pod->uid, .at_once = true}));
    }
  }
  // One Sandbox's selector, which the API server may refuse, holds up no other's.
  Result<> failure;
  for (auto& [label, order] : orders) {
    for (Result<> made; made && order.count > 0; --order.count) {
      made = CreatePod(label, order, scheduling).In("make a placeholder pod");
      if (!made) failure = made;
    }
  }
  return failure;
}

Result<> Placeholders::CreatePod(const std::string& label, const Order& order,
                                 const Json& scheduling) {
  Json pod = MakeIdlePod("placeholder", image_, kube::Object(TRY(client_.Get(owner_))));
  pod["metadata"]["labels"][kOrderLabel] = label;
  Json& spec = pod["spec"];
  spec["nodeSelector"] = order.selector;
  spec["tolerations"] = kube::At(scheduling, {"tolerations"});
  spec["affinity"] = ShunIdlePods();
  spec["terminationGracePeriodSeconds"] = 0;
  spec["containers"][0]["resources"]["requests"]["memory"] =
      kube::FormatQuantity(order.request_bytes);
  pods_.Remember(TRY(client_.Create(kube::kPods, owner_.ns, pod)));
  return {};
}

}  // namespace ramet::op
