// Finds the cluster's addresses and the namespaces' limits, and tells the husks.
#pragma once

#include <atomic>

#include "lib/base/thread.h"
#include "operator/cluster/cluster.h"
#include "operator/nodes/nodes.h"

namespace ramet::op {

inline constexpr const char* kEgressLimitAnnotation = "ramet.dev/max-egress";

// Thread-safe.
class Topology {
 public:
  // `limit` is for the namespaces that have no annotation. `on_change` follows each Invalidate.
  Topology(const kube::Client& client, const Cluster& cluster, const Nodes& nodes,
           std::string limit, std::function<void()> on_change);

  Result<> Start(Deadline deadline);
  // A node's addresses or a namespace's limit have changed.
  void Invalidate();
  // Sends the settings, unless the husk has had these in its present session.
  Result<> Sync(HuskClient& node);

 private:
  using Settings = std::shared_ptr<const husk::NetworkSettings>;

  // A ServiceCIDR, a Service or an EndpointSlice.
  struct Addressed : kube::Object {
    explicit Addressed(const kube::Json& json);
    std::vector<std::string> ranges;
  };
  struct Told {
    // Held during a call, so that older settings never follow newer ones.
    SharedMutex calling;
    std::string session;
    Settings settings;
  };

  std::unique_ptr<kube::Cache<Addressed>> Watch(kube::Selector selector);
  Settings Current();

  const kube::Client client_;
  const Cluster& cluster_;
  const Nodes& nodes_;
  const std::string limit_;
  const std::function<void()> on_change_;
  std::atomic<bool> stale_ = true;
  std::unique_ptr<kube::Cache<Addressed>> services_;
  std::unique_ptr<kube::Cache<Addressed>> api_servers_;
  std::unique_ptr<kube::Cache<Addressed>> name_servers_;

  std::mutex mutex_;  // Guards the rest.
  Settings settings_;
  std::map<std::string, std::shared_ptr<Told>> told_;
};

}  // namespace ramet::op
