#include "operator/pool/reconciler.h"

#include "operator/cluster/errors.h"
#include "operator/pool/decisions.h"
#include "operator/pool/members.h"

namespace ramet::op {
namespace {

// The Branch of spec.template as it is now, once that is complete.
Step<BranchPtr> EnsureTemplate(PoolContext& ctx, const std::string& name) {
  Cluster& cluster = ctx.deps.cluster;
  const std::string key = kube::KeyOf(ctx.pool.ns, name);
  const TemplateObservation seen{ctx.pool, name, cluster.Get(key), cluster.GetBranch(key)};
  const TemplateDecision decision = DecideTemplate(seen);
  Result<> created;
  switch (decision.action) {
    case TemplateAction::kCreateBuilder:
      created = cluster.CreateBuilder(ctx.pool, name);
      break;
    case TemplateAction::kCreateBranch:
      created = cluster.CreateTemplate(ctx.pool, name);
      break;
    case TemplateAction::kDeleteBranch:
      TRY(cluster.Delete(*seen.branch));
      break;
    case TemplateAction::kAwait:
      break;
    case TemplateAction::kAwaitName:
      ctx.RequeueAfter(kPollInterval);
      break;
    case TemplateAction::kServe:
      return seen.branch;
  }
  if (created) return decision.outcome;
  if (!IsRefused(created.error())) return created.error();
  ctx.RequeueAfter(kPollInterval);
  return Outcome(Reason::kForbidden, created.error().message + ".");
}

// Deletes builders that have done their work or are for another template, and earlier Branches. It
// goes by the stored status, so a Branch outlasts the status that sends claims to it.
Result<> DeleteOldTemplates(PoolContext& ctx, const std::string& name, bool built) {
  Cluster& cluster = ctx.deps.cluster;
  for (const SandboxPtr& builder : cluster.OwnedBy(ctx.pool)) {
    if (!builder->deleting && (built || builder->name != name)) TRY(cluster.Delete(*builder));
  }
  for (const BranchPtr& branch : cluster.BranchesOf(ctx.pool)) {
    const bool needed = branch->name == name || branch->name == ctx.pool.status.branch;
    if (!branch->deleting && !needed) TRY(cluster.Delete(*branch));
  }
  return {};
}

Outcome RunSteps(PoolContext& ctx) {
  const Pool& pool = ctx.pool;
  PoolStatus& status = ctx.status;
  const std::optional<Named>& from = pool.builder.source.from_build;
  const BuildPtr build =
      from ? ctx.deps.cluster.GetBuild(kube::KeyOf(pool.ns, from->name)) : nullptr;
  const std::string name = TemplateName(pool, build ? build->status.branch : "");
  const Step<BranchPtr> built = EnsureTemplate(ctx, name);
  TRY(DeleteOldTemplates(ctx, name, static_cast<bool>(built)));

  BranchPtr serving =
      built ? *built : ctx.deps.cluster.GetBranch(kube::KeyOf(pool.ns, status.branch));
  if (serving && (serving->deleting || serving->status.digest.empty())) serving = nullptr;
  status.branch = serving ? serving->name : "";
  status.template_digest = serving ? serving->status.digest : "";
  status.selector = Cat(kPoolLabel, "=", pool.name);
  const Step<> members = SyncMembers(ctx, serving.get());
  if (!built) {
    Outcome outcome = built.error();
    if (serving) outcome.message += " The previous template still serves.";
    return outcome;
  }
  // Claims empty a pool all the time, so once it has been full it stays Ready while it refills.
  const bool was_ready = IsTrue(pool.status, "Ready") && pool.status.branch == status.branch &&
                         pool.status.observed_generation == pool.generation;
  if (!members && !(was_ready && ctx.DispositionOf(members.error()) == Disposition::kProgress))
    return members.error();
  if (!was_ready && status.ready_replicas < pool.replicas)
    return {Reason::kFilling, "Starting its members."};
  return {Reason::kServing, Cat("Claims start from Branch ", name, ".")};
}

}  // namespace

Result<Requeue> Reconcile(const Dependencies& deps, const Pool& pool) {
  PoolContext ctx(deps, pool);
  // The sweep ends its members when it has gone.
  if (pool.deleting) return ctx.requeue;
  const Verdict verdict = ctx.Judge(RunSteps(ctx), ctx.status);
  ApplyVerdict(verdict, pool.generation, ctx.now, ctx.status);
  if (ctx.status != pool.status) {
    TRY(deps.cluster.WriteStatus(pool, ctx.status));
    ctx.RecordReadyEvent(verdict, pool.status, ctx.status);
  }
  return ctx.Finish(verdict);
}

}  // namespace ramet::op
