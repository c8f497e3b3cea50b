// The nodes whose husks have announced themselves in Leases.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "lib/kube/cache.h"
#include "lib/kube/husk_lease.h"
#include "operator/api/metadata.h"
#include "operator/nodes/husk_client.h"

namespace ramet::op {

// A Lease says where a husk is; the connection to it says whether it is alive. Thread-safe.
class Nodes {
 public:
  using Lease = std::shared_ptr<const kube::HuskLeaseObject>;

  Nodes(const kube::Client& client, const std::string& lease_namespace, Dialer dialer,
        HuskClient::Hooks hooks);

  // Returns once the Leases are known and their husks have had a moment to answer.
  Result<> Start(Deadline deadline);

  // Watches each husk anew, and returns once they have had a moment to answer.
  void Reconnect();

  // Never null: a node with no Lease is disconnected, and in time lost.
  HuskClientPtr Get(const std::string& name);
  // In the order of their names.
  std::vector<HuskClientPtr> All() const;
  // The first that last reported a VM, fork point or Branch with this id, or null.
  HuskClientPtr NodeWith(const std::string& id) const;
  // The first that is Busy with this id, or null.
  HuskClientPtr NodeBusyWith(const std::string& id) const;
  // The connected one that has this fork point in memory, or null.
  HuskClientPtr NodeWithForkPoint(const std::string& id) const;
  // The connected ones that have a complete copy of this Branch, or of this saved fork point.
  std::vector<HuskClientPtr> NodesWithBranch(const std::string& id) const;
  // Whether it has a Node object.
  bool Exists(const std::string& name) const { return kube_nodes_.Get(name) != nullptr; }
  // Whether its kubelet says that it is alive, whatever has become of its husk.
  bool IsReady(const std::string& name) const;
  // When this operator last saw its husk's Lease renewed, or first saw it.
  Clock::time_point RenewedAt(const std::string& name) const;
  // Whether people or an autoscaler have closed it to new work.
  bool IsCordoned(const std::string& name) const;
  // Whether an autoscaler, its cloud or a shutdown is taking it, and may not wait for long.
  bool IsGoing(const std::string& name) const;
  // Empty if it has none.
  std::string Ipv4AddressOf(const HuskClient& node) const;
  bool Matches(const std::string& name, const Labels& selector) const;
  // The addresses of all Nodes, with or without a husk, and their pods' ranges.
  std::vector<std::string> Ranges() const;
  // Null if it has none.
  Lease LeaseOf(const std::string& name) const;
  // Deletes the Lease, unless it has been renewed since. A husk that is alive makes it again.
  Result<> Forget(const kube::HuskLeaseObject& lease) const;

 private:
  struct Entry {
    HuskClientPtr node;
    std::string lease_name;
    // By the husk's clock, and by this process's.
    std::optional<kube::Time> renewed;
    Clock::time_point renewal_seen;
  };

  // A Kubernetes Node object.
  struct KubeNode : kube::Object {
    explicit KubeNode(const kube::Json& json);
    bool cordoned = false;
    bool going = false;
    bool ready = false;
    std::vector<std::string> ranges;
    std::vector<std::string> internal_addresses;
  };

  void OnNode(const KubeNode* before, const KubeNode* after) const;
  void AwaitHusks() const;
  void OnLease(const kube::HuskLeaseObject& lease);
  void OnLeaseDeleted(const kube::Object& lease);

  const kube::Client client_;
  const std::string lease_namespace_;
  const Dialer dialer_;
  const HuskClient::Hooks hooks_;
  // Guards `entries_`.
  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
  kube::Cache<kube::HuskLeaseObject> leases_;
  kube::Cache<KubeNode> kube_nodes_;
};

}  // namespace ramet::op
