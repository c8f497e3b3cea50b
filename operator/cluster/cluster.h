// The operator's reads and writes of Kubernetes objects.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "lib/kube/cache.h"
#include "operator/api/branch.h"
#include "operator/api/build.h"
#include "operator/api/pool.h"
#include "operator/api/secrets.h"

namespace ramet::op {

// Ramet's kinds are read from caches that each write updates at once. Thread-safe.
class Cluster {
 public:
  struct Hooks {
    // `before` is null for a new object and `after` for a deleted one. These are also called for
    // the operator's own writes.
    std::function<void(const SandboxPtr& before, const SandboxPtr& after)> on_sandbox;
    std::function<void(const BranchPtr& before, const BranchPtr& after)> on_branch;
    std::function<void(const PoolPtr& before, const PoolPtr& after)> on_pool;
    std::function<void(const BuildPtr& before, const BuildPtr& after)> on_build;
    std::function<void()> on_namespace_deleted;
    std::function<void()> on_namespace_annotations;
  };

  Cluster(const kube::Client& client, const Hooks& hooks);
  Result<> Start(Deadline deadline);

  // These three give null if there is none.
  SandboxPtr Get(const std::string& key) const { return sandboxes_.Get(key); }
  SandboxPtr Get(const std::string& ns, const std::string& name) const;
  SandboxPtr SandboxWithUid(const std::string& uid) const;
  std::vector<SandboxPtr> All() const { return sandboxes_.All(); }
  // The group that is its controller, or null.
  SandboxPtr GroupOf(const Sandbox& sandbox) const;
  // All that name it as their controller, truthfully or not.
  std::vector<SandboxPtr> OwnedBy(const kube::Object& owner) const;
  // The forks of it that haven't been captured yet.
  std::vector<SandboxPtr> WaitingFor(const Sandbox& source) const;

  // Those whose spec opens a port to the pods of that namespace.
  std::vector<SandboxPtr> OpenTo(const std::string& ns) const;

  BranchPtr GetBranch(const std::string& key) const { return branches_.Get(key); }
  BranchPtr BranchWithUid(const std::string& uid) const;
  std::vector<BranchPtr> AllBranches() const { return branches_.All(); }
  // Those that name it as their source, and don't run yet.
  std::vector<SandboxPtr> WaitingFor(const Branch& source) const;

  PoolPtr GetPool(const std::string& key) const { return pools_.Get(key); }
  PoolPtr PoolWithUid(const std::string& uid) const;
  std::vector<PoolPtr> AllPools() const { return pools_.All(); }
  std::vector<SandboxPtr> WaitingFor(const Pool& source) const;
  std::vector<BranchPtr> BranchesOf(const kube::Object& owner) const;
  // A pool's builder, and the Branch of that, which has the same name.
  Result<> CreateBuilder(const Pool& pool, const std::string& name);
  Result<> CreateTemplate(const Pool& pool, const std::string& name);

  // In builds.cc, down to MarkUsed.
  BuildPtr GetBuild(const std::string& key) const { return builds_.Get(key); }
  BuildPtr BuildWithUid(const std::string& uid) const;
  std::vector<BuildPtr> AllBuilds() const { return builds_.All(); }
  // Those of the template with this name or TemplateId.
  std::vector<BuildPtr> BuildsOf(const std::string& ns, const std::string& name) const;
  // Those that have the Branch as their result.
  std::vector<BuildPtr> BuildsWith(const Branch& branch) const;
  std::vector<SandboxPtr> WaitingFor(const Build& source) const;
  // The cache's Branches with this value of kStepLabel.
  std::vector<BranchPtr> BranchesOfStep(const std::string& ns, const std::string& key) const;
  // `step` is the key of the cached step that it starts from, or empty.
  Result<> CreateBuilder(const Build& build, const std::string& name, const Spec& spec,
                         const std::string& step);
  Result<> CreateStep(const Sandbox& builder, const std::string& name, const std::string& key,
                      bool fresh);
  Result<> RequestRestart(const Sandbox& builder);
  // These two do nothing if it has changed since.
  Result<> Collect(const Build& build);
  Result<> Collect(const Branch& step);
  Result<> MarkUsed(const Branch& step);

  // A Branch of the Sandbox, which owns it. `spec` lacks only its source.
  Result<> CreateCheckpoint(const Sandbox& sandbox, const std::string& name, BranchSpec spec);

  // Empty if the namespace has no such annotation.
  std::string NamespaceAnnotation(const std::string& ns, const char* name) const;
  // Empty if there is no such namespace.
  std::string NamespaceUid(const std::string& ns) const;
  // Its value in each namespace that has it.
  Labels NamespacesAnnotated(const char* name) const;

  // These six fail with a conflict if the object is out of date.
  Result<BuildPtr> WriteStatus(const Build& build, const BuildStatus& status);
  Result<PoolPtr> WriteStatus(const Pool& pool, const PoolStatus& status);
  Result<BranchPtr> WriteStatus(const Branch& branch, const BranchStatus& status);
  Result<BranchPtr> SetFinalizer(const Branch& branch, bool present);
  Result<SandboxPtr> WriteStatus(const Sandbox& sandbox, const Status& status);
  Result<SandboxPtr> SetFinalizer(const Sandbox& sandbox, bool present);

  // Returns whatever has the child's name, if that is taken.
  Result<SandboxPtr> CreateChild(const Sandbox& group, int64_t index);
  // These three succeed if the object is gone.
  Result<> PropagateNetwork(const Sandbox& group, const Sandbox& child);
  Result<> Delete(const Sandbox& sandbox);
  Result<> Delete(const Branch& branch);

  // The rest ask the API server itself.
  Result<SecretData> ReadSecret(const std::string& ns, const std::string& name) const;
  // The imagePullSecrets of the namespace's default ServiceAccount, if it has one.
  Result<std::vector<Named>> ReadDefaultPullSecrets(const std::string& ns) const;
  // Of the namespace's Sandboxes, Branches and pools.
  Result<std::set<std::string>> ListUids(const std::string& ns) const;
  // Whether the cache has its latest version.
  Result<bool> IsCurrent(const Sandbox& sandbox) const;
  Result<bool> NodeIsGone(const std::string& name) const;
  // Whether it is gone or being deleted. It asks only if the cache thinks so.
  Result<bool> NamespaceHasEnded(const std::string& ns) const;

 private:
  const kube::Client client_;
  kube::Cache<Sandbox> sandboxes_;
  kube::Cache<Branch> branches_;
  kube::Cache<Pool> pools_;
  kube::Cache<Build> builds_;
  kube::Cache<> namespaces_;
};

}  // namespace ramet::op
