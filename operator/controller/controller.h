// Watches the cluster and the husks, queues the objects that a change concerns, and reconciles
// them.
#pragma once

#include <string>

#include "lib/kube/election.h"
#include "lib/kube/work_queue.h"
#include "operator/controller/options.h"
#include "operator/reconcile/context.h"

namespace ramet::op {

// Every replica keeps its caches and connections, for the gateway, and only the leader reconciles.
// Nothing in the operator needs an orderly end, so a Controller lives as long as its process.
class Controller {
 public:
  Controller(const kube::Client& client, const Options& options, Dialer dialer);

  // Returns once the caches are filled and the workers run.
  Result<> Start(Deadline deadline);
  // Lets another replica lead at once.
  void Resign() { election_.Resign(); }

  const Dependencies& deps() const { return deps_; }

 private:
  void OnSandbox(const SandboxPtr& before, const SandboxPtr& after);
  void OnBranch(const BranchPtr& before, const BranchPtr& after);
  void OnPool(const PoolPtr& before, const PoolPtr& after);
  void OnBuild(const BuildPtr& before, const BuildPtr& after);
  // Enqueues the pool or the build that owns it, if any does.
  void OnOwned(const kube::Object& object);
  // Enqueues the object with this UID, or the sweep if there is none.
  void OnUid(const std::string& uid);
  void OnSecret(const std::string& ns, const std::string& name);
  void OnPods(const std::string& ns);
  void EnqueueNodes();
  void EnqueueAll();
  void SweepSoon();
  // If more than one node has the VM of this UID.
  void SweepIfCopied(const std::string& uid);

  // Makes sure that this replica sees all that earlier leaders did, and that husks take no more
  // calls of theirs. Only then does it reconcile.
  Result<> TakeOver();
  // Zero unless it leads and has taken over.
  uint64_t Term() const;

  void Work();
  Result<Requeue> Process(const std::string& key);

  const BuildCacheLimits build_cache_;
  // Shared by the reconciles under way, and held alone to take over.
  SharedMutex reconciling_;
  std::atomic<uint64_t> taken_over_ = 0;
  // While it is, nobody need ask each node whether there is cause for one.
  std::atomic<bool> sweep_is_due_ = false;
  kube::WorkQueue queue_;
  Cluster cluster_;
  Nodes nodes_;
  Tokens tokens_;
  Keys keys_;
  Events events_;
  Quotas quotas_;
  Sentinels sentinels_;
  Placeholders placeholders_;
  Services services_;
  Topology topology_;
  EgressSecrets egress_secrets_;
  Pods pods_;
  const Dependencies deps_{cluster_,  nodes_,    tokens_,         keys_,
                           events_,   quotas_,   sentinels_,      placeholders_,
                           services_, topology_, egress_secrets_, pods_};
  kube::Election election_;
};

}  // namespace ramet::op
