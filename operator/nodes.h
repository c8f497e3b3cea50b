// The nodes whose husks have announced themselves in Leases.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "lib/kube/cache.h"
#include "operator/node.h"

namespace ramet::op {

using NodePtr = std::shared_ptr<Node>;

// A Lease says where a husk is; the connection to it says whether it is alive. Thread-safe.
class Nodes {
 public:
  Nodes(const kube::Client& client, const std::string& lease_namespace, TlsFiles tls,
        Node::Hooks hooks);

  // Returns once the Leases are known and their husks have had a moment to answer.
  Result<> Start(Deadline deadline);

  // Never null: a node with no Lease is out of reach, and in time lost.
  NodePtr Get(const std::string& name);
  std::vector<NodePtr> All() const;
  // The one last heard to have a VM, fork point or Branch with this id, or null.
  NodePtr Holding(const std::string& id) const;
  // The connected ones that have this Branch whole.
  std::vector<NodePtr> Serving(const std::string& id) const;
  // The connected one with the most memory that no VM has been promised, or null.
  NodePtr Place() const;

 private:
  struct Entry {
    NodePtr node;
    std::string lease_name;
    std::string address;
    uint64_t memory_bytes = 0;
  };

  void Announce(const kube::Object& lease);
  void Withdraw(const kube::Object& lease);

  const TlsFiles tls_;
  const Node::Hooks hooks_;
  // Guards `entries_`.
  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
  kube::Cache<> leases_;
};

}  // namespace ramet::op
