#include "operator/build/reconciler.h"

#include "lib/base/sha256.h"
#include "operator/build/cache.h"
#include "operator/build/steps.h"
#include "operator/cluster/errors.h"
#include "operator/reconcile/source_branch.h"

namespace ramet::op {
namespace {

// Every guest has it. A build doesn't run its image's own command.
Argv NoCommand() { return {"/run/ramet/.tools/busybox", "true"}; }

Result<> DeleteBuilders(BuildContext& ctx, const std::string& except = "") {
  for (const SandboxPtr& builder : ctx.deps.cluster.OwnedBy(ctx.build)) {
    if (!builder->deleting && builder->name != except) TRY(ctx.deps.cluster.Delete(*builder));
  }
  return {};
}

// Passes if there is building to do.
Step<> CheckFinished(BuildContext& ctx) {
  BuildStatus& status = ctx.status;
  if (std::string recipe = HashOf(ctx.build.recipe); recipe != status.recipe) {
    status.recipe = std::move(recipe);
    status.step = status.log_offset = 0;
    status.failure = status.finish_time = "";
    status.log.clear();
    status.output.reset();
  }
  if (status.finish_time.empty()) return {};
  TRY(DeleteBuilders(ctx));
  if (!status.failure.empty()) return ctx.Fail(status.failure);
  const BranchPtr branch = ctx.deps.cluster.GetBranch(kube::KeyOf(ctx.build.ns, status.branch));
  if (branch && IsWhole(*branch)) return ctx.Succeed(status.branch);
  // E2B's clients build again what they find to be missing, and bring its files.
  if (!ctx.build.Label(kManagedLabel).empty())
    return Outcome(Reason::kBranchLost, Cat("Its template, Branch ", status.branch, ", is gone."));
  ctx.Log(Cat("Branch ", status.branch, " is gone, so it is built again"));
  status.finish_time.clear();
  return {};
}

Outcome StartBuilder(BuildContext& ctx, const std::string& name, Source source, const Plan& plan) {
  Cluster& cluster = ctx.deps.cluster;
  const Recipe& recipe = ctx.build.recipe;
  // An earlier builder of this name may have left one that would now capture the wrong instant.
  for (const Action& action : plan) {
    const BranchPtr branch = cluster.GetBranch(kube::KeyOf(ctx.build.ns, action.branch));
    if (!branch || !branch->status.digest.empty()) continue;
    if (!branch->deleting) TRY(cluster.Delete(*branch));
    ctx.RequeueAfter(kPollInterval);
    return {Reason::kBuilding, Cat("Waiting for an earlier Branch ", branch->name, " to go.")};
  }

  const CacheHit hit = TRY(FindCached(cluster, ctx.build.ns, plan));
  if (hit.done == plan.size()) {
    ctx.status.step = plan.back().number;
    ctx.Log("All of it is in the cache");
    return ctx.Succeed(hit.branch->name);
  }
  Spec spec{
      .source = hit.branch ? Source{.from_branch = Named{hit.branch->name}} : std::move(source),
      .resources = recipe.resources,
      .network = recipe.network,
      .node_selector = recipe.node_selector};
  if (!spec.source.image.empty()) {
    spec.command = NoCommand();
    spec.image_pull_secrets = recipe.image_pull_secrets;
  }
  const Action* cached = hit.branch ? &plan[hit.done - 1] : nullptr;
  const Result<> created =
      cluster.CreateBuilder(ctx.build, name, spec, cached != nullptr ? cached->key() : "");
  if (!created) {
    if (!IsRefused(created.error())) return created.error();
    ctx.RequeueAfter(kPollInterval);
    return {Reason::kForbidden, created.error().message + "."};
  }
  ctx.status.output.reset();
  ctx.status.step = cached != nullptr ? cached->number : 0;
  if (cached != nullptr) ctx.Log(Cat("The cache has it up to step ", cached->number));
  return {Reason::kBuilding, Cat("Starting Sandbox ", name, ".")};
}

// One whose node or Branch was lost is made again, from the last step that was saved.
Outcome OnBuilderEnded(BuildContext& ctx, const Sandbox& builder) {
  const Outcome why = ProgressOf(ctx, Sandbox::kKind, builder, builder.status);
  const auto was = [&](Reason reason) { return HasReason(builder.status, reason); };
  if (!was(Reason::kVmLost) && !was(Reason::kBranchLost) && !was(Reason::kForkPointLost))
    return ctx.Fail(why.message);
  TRY(ctx.deps.cluster.Delete(builder));
  return {Reason::kBuilding, why.message};
}

// Passes once it has all that the recipe asks for. More vCPUs than its source's take a restart.
Step<> AwaitSize(BuildContext& ctx, const Sandbox& builder) {
  const Condition* pending = FindCondition(builder.status, kResizePending);
  if (pending == nullptr) return {};
  const std::string message = Cat("Sandbox ", builder.name, ": ", pending->message);
  if (pending->reason == NameOf(Reason::kGuestTooOld)) return ctx.Fail(message);
  if (const auto failure = builder.status.reboot.value_or(Reboot()).failure)
    return ctx.Fail(Cat("Sandbox ", builder.name, " could not restart: ", failure->message));
  if (pending->reason == NameOf(Reason::kRestartRequired) && builder.restart.empty())
    TRY(ctx.deps.cluster.RequestRestart(builder));
  return Outcome(Reason::kBuilderWaiting, Cause{pending->reason, message});
}

Outcome RunBuild(BuildContext& ctx) {
  const Build& build = ctx.build;
  ctx.status.token_secret_name = TRY(ctx.deps.tokens.Ensure(build, Build::kKind));
  TRY(CheckFinished(ctx));
  if (!build.recipe.source) return {Reason::kAwaitingUpload, "It has no source yet."};
  Source source = *build.recipe.source;
  std::string origin = source.image;
  if (origin.empty()) {
    const Step<BranchPtr> branch = FindSourceBranch(ctx, source);
    if (!branch) ctx.RequeueAfter(kPollInterval);
    origin = TRY(branch)->uid;
    source = {.from_branch = Named{(*branch)->name}};
  }

  const Plan plan = MakePlan(build, origin);
  const std::string name = Cat(build.name, "-builder-", Sha256(plan.back().branch).substr(0, 8));
  TRY(DeleteBuilders(ctx, name));
  const SandboxPtr builder = ctx.deps.cluster.Get(build.ns, name);
  if (!builder) return StartBuilder(ctx, name, std::move(source), plan);
  // A result that was lost can come back with its node.
  if (const BranchPtr result = ctx.deps.cluster.GetBranch(kube::KeyOf(build.ns, ctx.status.branch));
      result && IsWhole(*result) && result->Label(kStepLabel) == plan.back().key() &&
      (result->name == plan.back().branch || !plan.back().fresh)) {
    return ctx.Succeed(result->name);
  }
  if (builder->owner_uid != build.uid) {
    ctx.RequeueAfter(kPollInterval);
    return {Reason::kNameConflict, Cat("It needs the name of Sandbox ", name, ". Delete that.")};
  }
  if (builder->deleting) return {Reason::kBuilding, "Waiting for an earlier builder to go."};
  if (builder->finished()) return OnBuilderEnded(ctx, *builder);
  if (!IsUsable(builder->status)) return ProgressOf(ctx, Sandbox::kKind, *builder, builder->status);
  TRY(AwaitSize(ctx, *builder));
  return AdvanceBuilder(ctx, *builder, plan);
}

}  // namespace

Result<Requeue> Reconcile(const Dependencies& deps, const Build& build) {
  BuildContext ctx(deps, build);
  if (build.deleting) return ctx.requeue;
  const Verdict verdict = ctx.Judge(RunBuild(ctx), ctx.status);
  ApplyVerdict(verdict, build.generation, ctx.now, ctx.status);
  if (ctx.status != build.status) {
    TRY(deps.cluster.WriteStatus(build, ctx.status));
    ctx.RecordReadyEvent(verdict, build.status, ctx.status);
  }
  return ctx.Finish(verdict);
}

}  // namespace ramet::op
