// Makes an autoscaler add nodes for what has no room, since it does so only for pods that are
// pending.
//
// A placeholder is such a pod. The scheduler can't see guests' memory, so what keeps it off a full
// node is that it shuns sentinels, and other placeholders. One that has been scheduled still counts
// for as long as its node is empty. So a guest that no new node would suit costs one node, and no
// more.
#pragma once

#include <map>
#include <optional>

#include "operator/nodes/sentinels.h"

namespace ramet::op {

// What an object lacks a node for.
struct Demand {
  // Of its guest, or zero for what only takes disk.
  uint64_t memory_bytes = 0;
  Labels selector;
  bool operator==(const Demand&) const = default;
};

// Thread-safe.
class Placeholders {
 public:
  // `husk_scheduling` is the nodeSelector and the tolerations of the husks' pods, as a JSON object.
  // If that or the image is empty, there are no placeholders. `on_change` asks for a Sync.
  Placeholders(const kube::Client& client, const kube::Ref& owner, IdleImage image,
               std::string husk_scheduling, const Nodes& nodes, const Sentinels& sentinels,
               const std::function<void()>& on_change);

  Result<> Start(Deadline deadline);

  // Replaces the demand of the object with this UID.
  void Set(const std::string& uid, std::optional<Demand> demand);

  // Creates and deletes pods as the demands need.
  Result<> Sync();

 private:
  // The pods for all demands that have one selector.
  struct Order {
    Labels selector;
    uint64_t largest_bytes = 0;
    uint64_t total_bytes = 0;
    uint64_t request_bytes = 0;
    uint64_t count = 0;
  };

  // By the value of their pods' label.
  std::map<std::string, Order> TakeOrders(const kube::Json& scheduling) const;
  void Size(Order& order) const;
  Result<> CreatePod(const std::string& label, const Order& order, const kube::Json& scheduling);

  const kube::Client client_;
  const kube::Ref owner_;
  const IdleImage image_;
  const std::string husk_scheduling_;
  const Nodes& nodes_;
  const Sentinels& sentinels_;
  const std::function<void()> on_change_;
  mutable std::mutex mutex_;  // Guards the next.
  std::map<std::string, Demand> demands_;
  kube::Cache<IdlePod> pods_;
};

}  // namespace ramet::op
