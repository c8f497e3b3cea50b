#include "operator/reconcile/source_branch.h"

namespace ramet::op {
namespace {

Outcome NotFound(const char* kind, const std::string& name, const std::string& ns) {
  return {Reason::kSourceNotFound, Cat("There is no ", kind, " ", name, " in namespace ", ns, ".")};
}

// The name of the Branch that a pool or a build offers now.
template <typename Kind>
Step<std::string> TemplateOf(const std::shared_ptr<const Kind>& object, const std::string& name,
                             const std::string& ns) {
  if (!object || object->deleting) return NotFound(Kind::kKind, name, ns);
  if (!object->status.branch.empty()) return object->status.branch;
  const Condition* stalled = FindCondition(object->status, "Stalled");
  return Outcome(Reason::kSnapshotNotReady, Cat(Kind::kKind, " ", name, " has no template yet.",
                                                stalled == nullptr ? "" : " " + stalled->message));
}

}  // namespace

Step<BranchPtr> FindSourceBranch(const ReconcileContext& ctx, const Source& source) {
  const Cluster& cluster = ctx.deps.cluster;
  const std::string& ns = ctx.object.ns;
  std::string name = source.from_branch.value_or(Named{}).name;
  if (const auto& pool = source.from_pool)
    name = TRY(TemplateOf(cluster.GetPool(kube::KeyOf(ns, pool->name)), pool->name, ns));
  if (const auto& build = source.from_build)
    name = TRY(TemplateOf(cluster.GetBuild(kube::KeyOf(ns, build->name)), build->name, ns));
  BranchPtr branch = cluster.GetBranch(kube::KeyOf(ns, name));
  if (!branch || branch->deleting) return NotFound(Branch::kKind, name, ns);
  if (branch->status.digest.empty()) return Unavailable(*branch);
  return branch;
}

Outcome Unavailable(const Branch& branch) {
  const Condition* stalled = FindCondition(branch.status, "Stalled");
  if (stalled == nullptr)
    return {Reason::kSnapshotNotReady, Cat("Branch ", branch.name, " isn't Ready yet.")};
  const bool hopeless = branch.status.failed || stalled->reason == NameOf(Reason::kSnapshotCorrupt);
  return {hopeless ? Reason::kSourceFailed : Reason::kSourceStalled,
          Cause{stalled->reason, Cat("Branch ", branch.name, ": ", stalled->message)}};
}

}  // namespace ramet::op
