#include "operator/sandbox/from_branch.h"

#include "operator/reconcile/source_branch.h"

namespace ramet::op {

Step<> PinBranch(SandboxContext& ctx) {
  const Sandbox& sandbox = ctx.sandbox;
  const Source& source = sandbox.spec.source;
  const BranchPtr branch = TRY(FindSourceBranch(ctx, source));
  const std::string& name = branch->name;
  if (source.from_pool && sandbox.spec.node_selector.empty()) {
    const PoolPtr pool = ctx.deps.cluster.GetPool(kube::KeyOf(sandbox.ns, source.from_pool->name));
    if (pool) ctx.status.node_selector = pool->builder.node_selector;
  }
  const BranchStatus& from = branch->status;
  TRY(CheckSecretGate("Branch " + name, from.holds_secrets, sandbox.spec.secret_inheritance));

  ctx.status.fork_snapshot_taken = true;
  ctx.status.holds_secrets |= from.holds_secrets;
  ctx.status.branch = name;
  ctx.status.fork_point = ForkPoint{.id = sandbox.uid,
                                    .branch_uid = branch->uid,
                                    .time = from.time,
                                    .holds_secrets = from.holds_secrets};
  return {};
}

Step<BranchPtr> RequireBranch(SandboxContext& ctx, const std::string& uid) {
  BranchPtr branch = ctx.deps.cluster.BranchWithUid(uid);
  if (!branch || branch->deleting)
    return Outcome(Reason::kBranchLost, "The Branch has been deleted.");
  if (ctx.deps.nodes.NodesWithBranch(uid).empty()) return Unavailable(*branch);
  return branch;
}

}  // namespace ramet::op
