#include "operator/nodes/nodes.h"

#include <nlohmann/json.hpp>

#include "lib/base/host_port.h"
#include "lib/base/log.h"
#include "operator/api/addresses.h"

namespace ramet::op {
namespace {

// With which an autoscaler, or a cloud's handler of spot notices, marks a node that it is taking.
constexpr std::array<std::string_view, 7> kPartingTaints = {
    "karpenter.sh/disrupted",
    "ToBeDeletedByClusterAutoscaler",
    "aws-node-termination-handler/spot-itn",
    "aws-node-termination-handler/asg-lifecycle-termination",
    "aws-node-termination-handler/scheduled-maintenance",
    "cloud.google.com/impending-node-termination",
    "remediator.kubernetes.azure.com/unschedulable"};

}  // namespace

Nodes::KubeNode::KubeNode(const kube::Json& json)
    : Object(json), cordoned(kube::BoolAt(json, {"spec", "unschedulable"})), going(deleting) {
  for (const kube::Json& taint : kube::At(json, {"spec", "taints"}))
    going |= std::ranges::count(kPartingTaints, kube::ViewAt(taint, {"key"})) > 0;
  for (const kube::Json& condition : kube::At(json, {"status", "conditions"})) {
    if (kube::ViewAt(condition, {"type"}) != "Ready") continue;
    ready = kube::ViewAt(condition, {"status"}) == "True";
    // A kubelet's graceful shutdown shows in no other way.
    going |=
        kube::ViewAt(condition, {"message"}).find("node is shutting down") != std::string::npos;
  }
  cordoned |= going;
  AppendIpv4(kube::At(json, {"spec", "podCIDRs"}), ranges);
  for (const kube::Json& each : kube::At(json, {"status", "addresses"})) {
    AppendIpv4(kube::At(each, {"address"}), ranges);
    if (kube::ViewAt(each, {"type"}) == "InternalIP")
      AppendIpv4(kube::At(each, {"address"}), internal_addresses);
  }
}

Nodes::Nodes(const kube::Client& client, const std::string& lease_namespace, Dialer dialer,
             HuskClient::Hooks hooks)
    : client_(client),
      lease_namespace_(lease_namespace),
      dialer_(std::move(dialer)),
      hooks_(std::move(hooks)),
      leases_(client,
              {.resource = kube::kLeases, .ns = lease_namespace, .labels = kube::kHuskLeaseLabels},
              {.on_change =
                   [this](const auto& before, const auto& after) {
                     after ? OnLease(*after) : OnLeaseDeleted(*before);
                   },
               .on_error = LogError}),
      kube_nodes_(client, {.resource = kube::kNodes},
                  {.on_change = [this](const auto& before,
                                       const auto& after) { OnNode(before.get(), after.get()); },
                   .on_error = LogError}) {}

void Nodes::OnNode(const KubeNode* before, const KubeNode* after) const {
  const bool stays = before != nullptr && after != nullptr;
  if (hooks_.on_ranges && (!stays || before->ranges != after->ranges)) hooks_.on_ranges();
  if (before == nullptr || !hooks_.on_node) return;
  if (!stays || before->cordoned != after->cordoned || before->going != after->going ||
      before->ready != after->ready || before->labels != after->labels ||
      before->internal_addresses != after->internal_addresses) {
    hooks_.on_node();
  }
}

Result<> Nodes::Start(Deadline deadline) {
  leases_.Start();
  kube_nodes_.Start();
  TRY(leases_.WaitForSync(deadline));
  TRY(kube_nodes_.WaitForSync(deadline));
  AwaitHusks();
  return {};
}

void Nodes::Reconnect() {
  for (const HuskClientPtr& node : All()) node->Reconnect();
  AwaitHusks();
}

void Nodes::AwaitHusks() const {
  const Deadline moment = After(std::chrono::seconds(3));
  for (const HuskClientPtr& node : All()) {
    if (!node->address().empty()) node->WaitUntilConnected(moment);
  }
}

void Nodes::OnLease(const kube::HuskLeaseObject& lease) {
  const auto& husk = lease.husk;
  if (!husk) {
    LogWarning(Cat("Lease ", lease.key(), ": ", husk.error().message));
    return;
  }
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[husk->node_name];
  entry.lease_name = lease.name;
  if (std::exchange(entry.renewed, husk->renewed) != husk->renewed)
    entry.renewal_seen = Clock::now();
  if (entry.node && entry.node->address() == husk->address) return;
  entry.node = std::make_shared<HuskClient>(husk->node_name, husk->address, dialer_, hooks_);
}

void Nodes::OnLeaseDeleted(const kube::Object& lease) {
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [&](const auto& entry) { return entry.second.lease_name == lease.name; });
}

HuskClientPtr Nodes::Get(const std::string& name) {
  const std::lock_guard lock(mutex_);
  HuskClientPtr& node = entries_[name].node;
  if (!node) node = std::make_shared<HuskClient>(name, "", dialer_, hooks_);
  return node;
}

std::vector<HuskClientPtr> Nodes::All() const {
  const std::lock_guard lock(mutex_);
  std::vector<HuskClientPtr> nodes;
  nodes.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) nodes.push_back(entry.node);
  return nodes;
}

HuskClientPtr Nodes::NodeWith(const std::string& id) const {
  for (const HuskClientPtr& node : All()) {
    if (node->FindVm(id) || node->FindForkPoint(id) || node->FindBranch(id)) return node;
  }
  return nullptr;
}

HuskClientPtr Nodes::NodeBusyWith(const std::string& id) const {
  for (const HuskClientPtr& node : All()) {
    if (node->Busy(id)) return node;
  }
  return nullptr;
}

HuskClientPtr Nodes::NodeWithForkPoint(const std::string& id) const {
  for (const HuskClientPtr& node : All()) {
    const auto fork_point = node->FindForkPoint(id);
    if (fork_point && !fork_point->has_failure() && node->connected()) return node;
  }
  return nullptr;
}

std::vector<HuskClientPtr> Nodes::NodesWithBranch(const std::string& id) const {
  std::vector<HuskClientPtr> nodes = All();
  std::erase_if(nodes, [&](const HuskClientPtr& node) {
    const auto branch = node->FindBranch(id);
    return !branch || branch->state() != husk::Branch::READY || !node->connected();
  });
  return nodes;
}

bool Nodes::IsReady(const std::string& name) const {
  const auto host = kube_nodes_.Get(name);
  return host && host->ready;
}

Clock::time_point Nodes::RenewedAt(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(name);
  return found == entries_.end() ? Clock::time_point() : found->second.renewal_seen;
}

bool Nodes::IsCordoned(const std::string& name) const {
  const auto host = kube_nodes_.Get(name);
  return host && host->cordoned;
}

bool Nodes::IsGoing(const std::string& name) const {
  const auto host = kube_nodes_.Get(name);
  return host && host->going;
}

std::string Nodes::Ipv4AddressOf(const HuskClient& node) const {
  const Result<HostPort> husk = HostPort::Parse(node.address());
  if (husk && !husk->is_ipv6()) return husk->host;
  const auto host = kube_nodes_.Get(node.name());
  return host && !host->internal_addresses.empty() ? host->internal_addresses.front() : "";
}

bool Nodes::Matches(const std::string& name, const Labels& selector) const {
  const auto host = kube_nodes_.Get(name);
  return std::ranges::all_of(selector, [&](const auto& wanted) {
    return host && std::ranges::count(host->labels, std::pair(wanted.first, wanted.second)) > 0;
  });
}

std::vector<std::string> Nodes::Ranges() const {
  std::vector<std::string> ranges;
  for (const auto& host : kube_nodes_.All())
    std::ranges::copy(host->ranges, std::back_inserter(ranges));
  return ranges;
}

Nodes::Lease Nodes::LeaseOf(const std::string& name) const {
  return leases_.Get(kube::KeyOf(lease_namespace_, kube::HuskLeaseName(name)));
}

Result<> Nodes::Forget(const kube::HuskLeaseObject& lease) const {
  return client_.Remove({kube::kLeases, lease.ns, lease.name},
                        {.uid = lease.uid, .resource_version = lease.resource_version});
}

}  // namespace ramet::op
