// What the gateway may know of the cluster. Nothing here can change an object or control a VM.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "operator/api/children.h"
#include "operator/auth/keys.h"
#include "operator/auth/tokens.h"
#include "operator/cluster/cluster.h"
#include "operator/nodes/nodes.h"
#include "operator/nodes/uploads.h"

namespace ramet::op {

// Agents from this version on have commands' timeouts, files' metadata, metrics and modules.
inline constexpr uint32_t kFullAgentVersion = 4;

// A husk's cached reports, and its calls that carry users' data.
using NodeView = std::shared_ptr<const HuskClient>;

// Thread-safe.
class ClusterView {
 public:
  ClusterView(const Cluster& cluster, Nodes& nodes, const Tokens& tokens, const Keys& keys)
      : cluster(cluster), tokens(tokens), keys(keys), nodes_(nodes) {}

  // These three are as those of Nodes.
  NodeView GetNode(const std::string& name) const { return nodes_.Get(name); }
  NodeView NodeWith(const std::string& id) const { return nodes_.NodeWith(id); }
  std::vector<NodeView> NodesWithBranch(const std::string& id) const {
    const std::vector<HuskClientPtr> found = nodes_.NodesWithBranch(id);
    return {found.begin(), found.end()};
  }
  // Whether a request resumes it, should it be on disk.
  bool MayWake(const Sandbox& sandbox) const {
    return !EffectiveSpecOf(sandbox, cluster.GroupOf(sandbox).get()).suspend &&
           sandbox.Annotation(kAutoResumeAnnotation) != "false";
  }
  UploadSite SiteOf(const std::string& ns, const std::string& upload) const {
    return {nodes_.All(), ns, cluster.NamespaceUid(ns), upload};
  }

  const Cluster& cluster;
  const Tokens& tokens;
  const Keys& keys;

 private:
  Nodes& nodes_;
};

}  // namespace ramet::op
