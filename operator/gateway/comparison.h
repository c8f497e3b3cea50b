// A diff or a merge, from a request's JSON to the events of its answer. docs/changes.md has both.
#pragma once

#include "operator/cluster/audit.h"
#include "operator/gateway/cluster_view.h"
#include "operator/gateway/protocol.h"
#include "proto/comparer.pb.h"

namespace ramet::op {

// One of the two. The caller has proved its right to it.
struct Side {
  const kube::Object& object() const;

  SandboxPtr sandbox;
  BranchPtr branch;
};

class Comparison {
 public:
  // Returns whether to go on. It is given a keepalive every few seconds.
  using Take = std::function<bool(const kube::Json& event)>;

  // `sides` are as in a husk.CompareRequest. These check all that the caches can tell.
  static ConnectResult<Comparison> Diff(const ClusterView& view, std::vector<Side> sides,
                                        const kube::Json& body);
  static ConnectResult<Comparison> Merge(const ClusterView& view, std::vector<Side> sides,
                                         const kube::Json& body);

  bool writes() const {
    return request_.query().has_merge() && !request_.query().merge().dry_run();
  }
  // After "failed_precondition" or "resource_exhausted", a merge has changed nothing.
  ConnectResult<> Run(const AuditFields& caller, const Take& take) const;

 private:
  Comparison(const ClusterView& view, std::vector<Side> sides)
      : view_(view), sides_(std::move(sides)) {}

  ConnectResult<> Describe(const kube::Json& body);
  ConnectResult<std::vector<NodeView>> NodesOf(const Side& side) const;
  void WriteAudit(const AuditFields& details) const;

  const ClusterView& view_;
  std::vector<Side> sides_;
  husk::CompareRequest request_;
};

}  // namespace ramet::op
