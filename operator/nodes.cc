#include "operator/nodes.h"

#include <nlohmann/json.hpp>

#include "lib/kube/husk_lease.h"
#include "operator/log.h"

namespace ramet::op {

Nodes::Nodes(const kube::Client& client, const std::string& lease_namespace, TlsFiles tls,
             Node::Hooks hooks)
    : tls_(std::move(tls)),
      hooks_(std::move(hooks)),
      leases_(
          client,
          {.resource = kube::kLeases, .ns = lease_namespace, .labels = kube::kHuskLeaseLabels},
          {.on_change = [this](const auto& before,
                               const auto& after) { after ? Announce(*after) : Withdraw(*before); },
           .on_error = [](const Error& error) { LogWarning(error.message); }}) {}

Result<> Nodes::Start(Deadline deadline) {
  leases_.Start();
  TRY(leases_.WaitForSync(deadline));
  const Deadline moment = After(std::chrono::seconds(3));
  for (const NodePtr& node : All()) node->WaitUntilConnected(moment);
  return {};
}

void Nodes::Announce(const kube::Object& lease) {
  const auto husk = kube::ParseHuskLease(lease.Parse());
  if (!husk) {
    LogWarning(Cat("Lease ", lease.key(), ": ", husk.error().message));
    return;
  }
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[husk->node_name];
  entry.lease_name = lease.name;
  entry.memory_bytes = husk->memory_bytes;
  if (entry.node && entry.address == husk->address) return;
  entry.address = husk->address;
  entry.node = std::make_shared<Node>(husk->node_name, husk->address, tls_, hooks_);
}

void Nodes::Withdraw(const kube::Object& lease) {
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [&](const auto& entry) { return entry.second.lease_name == lease.name; });
}

NodePtr Nodes::Get(const std::string& name) {
  const std::lock_guard lock(mutex_);
  NodePtr& node = entries_[name].node;
  if (!node) node = std::make_shared<Node>(name, "", tls_, hooks_);
  return node;
}

std::vector<NodePtr> Nodes::All() const {
  const std::lock_guard lock(mutex_);
  std::vector<NodePtr> nodes;
  nodes.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) nodes.push_back(entry.node);
  return nodes;
}

NodePtr Nodes::Holding(const std::string& id) const {
  for (const NodePtr& node : All()) {
    if (node->FindVm(id) || node->FindForkPoint(id) || node->FindBranch(id)) return node;
  }
  return nullptr;
}

std::vector<NodePtr> Nodes::Serving(const std::string& id) const {
  std::vector<NodePtr> nodes = All();
  std::erase_if(nodes, [&](const NodePtr& node) {
    const auto branch = node->FindBranch(id);
    return !branch || branch->state() != husk::Branch::READY || !node->connected();
  });
  return nodes;
}

NodePtr Nodes::Place() const {
  const std::lock_guard lock(mutex_);
  NodePtr best;
  int64_t most = INT64_MIN;
  for (const auto& [name, entry] : entries_) {
    if (!entry.node->connected()) continue;
    const auto room = static_cast<int64_t>(entry.memory_bytes - entry.node->List().memory_bytes);
    if (room <= most) continue;
    best = entry.node;
    most = room;
  }
  return best;
}

}  // namespace ramet::op
