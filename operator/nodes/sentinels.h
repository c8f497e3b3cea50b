// Makes `kubectl drain` wait for a node's sandboxes, though it skips the husk's DaemonSet.
//
// Each occupied node has a pod that does nothing and ignores SIGTERM. Its eviction tells us of the
// drain, and its grace period is the deadline: the kubelet holds it that long even if no operator
// runs. An autoscaler waits for it too, but says so on the Node instead of evicting it. We delete
// it as soon as the node has nothing left to lose.
#pragma once

#include "operator/nodes/idle_pod.h"
#include "operator/nodes/nodes.h"

namespace ramet::op {

struct SentinelOptions {
  // Without one there are no sentinels, and nothing moves on `kubectl drain`.
  IdleImage image;
  // A kubelet that is short of disk or memory evicts and refuses all but critical pods.
  std::string priority_class;
  int64_t drain_seconds = 1800;
};

// Thread-safe.
class Sentinels {
 public:
  // `on_change` is told whether a drain has begun or ended.
  Sentinels(const kube::Client& client, const std::string& ns, SentinelOptions options,
            Nodes& nodes, const std::function<void(bool drain)>& on_change);

  Result<> Start(Deadline deadline);

  bool Guards(const std::string& node) const { return !pods_.Find(node).empty(); }
  // Whether all that it has is to move: its sentinel is being evicted, or the node is going away.
  bool IsDraining(const std::string& node) const;
  // Whether a node that is neither cordoned nor draining has this Branch, or a saved copy of this
  // fork point.
  bool HasSafeCopy(const std::string& id) const;

  // Creates and deletes pods as the nodes need. Returns whether to call it again soon.
  Result<bool> Sync();
  Result<> RemoveAll();

 private:
  bool IsOccupied(const HuskClient& node) const;
  Result<> CreatePod(const std::string& node);
  Result<> Remove(const IdlePod& pod);

  const kube::Client client_;
  const std::string ns_;
  const SentinelOptions options_;
  Nodes& nodes_;
  kube::Cache<IdlePod> pods_;
};

}  // namespace ramet::op
