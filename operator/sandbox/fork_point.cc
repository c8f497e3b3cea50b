#include "operator/sandbox/fork_point.h"

#include "operator/sandbox/from_branch.h"
#include "operator/sandbox/group.h"

namespace ramet::op {
namespace {

// After a failure that is waited out, the husk has captured nothing.
constexpr RetryPolicy kCaptureRetries{Operation::kCapture, kCaptureBackoff,
                                      /*retries_final_failures=*/false};

// Whatever can be known to stop the fork is checked before the source is paused for it.
Outcome CaptureSource(SandboxContext& ctx) {
  const Sandbox& sandbox = ctx.sandbox;
  const SandboxPtr source =
      TRY(FindSource(ctx, sandbox.spec.source.from_sandbox.value_or(Named{}).name,
                     sandbox.spec.secret_inheritance));
  const HuskClientPtr node = TRY(RequireHusk(ctx, source->status.node_name));
  // The source may have moved since another node was asked.
  if (!ctx.deps.nodes.NodeBusyWith(sandbox.uid)) {
    // If the fork point has arrived during this reconcile, that has queued another.
    if (ctx.deps.nodes.NodeWith(sandbox.uid)) return Reason::kUnchanged;
    TRY(CheckBackoff(ctx, *node, sandbox.uid, kCaptureRetries));
    TRY(ReadSecrets(ctx, GuestSecrets(sandbox.spec)));
    TRY(ReadSecrets(ctx, HeaderSecrets(sandbox.spec)));
    TRY(CheckChildNames(ctx, sandbox.spec.replicas.value_or(0)));
    if (const auto observed = node->FindVm(source->uid))
      TRY(CheckQuota(ctx, observed->vm.shape(), sandbox.spec.replicas.value_or(1)));
    husk::CaptureRequest request;
    *request.mutable_ref() = RefOf(sandbox);
    request.set_source(source->uid);
    request.set_holds_secrets(HoldsSecrets(*source));
    if (request.holds_secrets()) *request.mutable_keys() = ctx.deps.keys.Find(sandbox.ns);
    node->Capture(std::move(request));
  }
  return Outcome(Reason::kForking, Cat("Capturing Sandbox ", source->name, ".")).QuietIf(true);
}

Step<> AdoptForkPoint(SandboxContext& ctx, const HuskClient& node,
                      const husk::ForkPoint& fork_point) {
  if (const SandboxPtr source = ctx.deps.cluster.SandboxWithUid(fork_point.source());
      source && ctx.sandbox.spec.node_selector.empty()) {
    ctx.status.node_selector = source->status.node_selector;
  }
  CrashIfAsked("after-capture");
  ctx.status.node_name = node.name();
  if (fork_point.has_failure()) {
    ctx.status.fork_snapshot_taken =
        fork_point.failure().reason() == husk::Failure::FORK_POINT_LOST;
    return OutcomeOf(fork_point.failure());
  }
  RecordForkPoint(fork_point, ctx.status);
  return {};
}

// A node may have died with a capture that no status recorded, and come back after the source has
// failed over and been captured again. Passes once only the recorded instant is left.
Step<> DropOtherInstants(SandboxContext& ctx, const ForkPoint& recorded) {
  for (const HuskClientPtr& node : ctx.deps.nodes.All()) {
    const auto held = node->FindForkPoint(recorded.id);
    if (!held || held->has_failure() || !node->connected() || InstantOf(*held) == recorded.time)
      continue;
    if (!TRY(ctx.deps.cluster.IsCurrent(ctx.sandbox))) return Outcome(Reason::kUnchanged);
    node->ReleaseForkPoint(held->ref(), /*forget=*/true);
    ctx.RequeueAfter(kPollInterval);
    return Outcome(Reason::kUnchanged);
  }
  return {};
}

Outcome ForkPointLost(std::string_view cause) {
  return {Reason::kForkPointLost, Cat(cause, " It is never taken twice; make a new fork.")};
}

}  // namespace

Step<> EnsureForkPoint(SandboxContext& ctx) {
  if (ctx.status.fork_snapshot_taken) return {};
  if (ctx.sandbox.spec.source.is_branch()) return PinBranch(ctx);
  for (const HuskClientPtr& node : ctx.deps.nodes.All()) {
    if (const auto fork_point = node->FindForkPoint(ctx.sandbox.uid))
      return AdoptForkPoint(ctx, *node, *fork_point);
  }
  return CaptureSource(ctx);
}

Step<husk::Shape> RequireForkPoint(SandboxContext& ctx) {
  const ForkPoint recorded = ctx.status.fork_point.value_or(ForkPoint{});
  if (!recorded.branch_uid.empty()) TRY(RequireBranch(ctx, recorded.branch_uid));
  if (recorded.released) return ForkPointLost("The fork point was freed after forkPointRetention.");
  TRY(DropOtherInstants(ctx, recorded));
  const std::string& id = recorded.branch_uid.empty() ? recorded.id : recorded.branch_uid;
  if (const HuskClientPtr holder = ctx.deps.nodes.NodeWithForkPoint(id))
    return OrEmpty(holder->FindForkPoint(id)).shape();
  if (const auto holders = ctx.deps.nodes.NodesWithBranch(id); !holders.empty()) {
    return OrEmpty(holders.front()->FindBranch(id)).heritage().shape();
  }
  if (TRY(IsNodeDeleted(ctx, ctx.status.node_name)))
    return ForkPointLost(Cat("Node ", ctx.status.node_name, " has been deleted."));
  const HuskClientPtr node = TRY(RequireHusk(ctx, ctx.status.node_name));
  const auto held = node->FindForkPoint(id);
  if (!held) return ForkPointLost(Cat("Node ", node->name(), " no longer has the fork point."));
  // If it has no failure, the node has connected during this reconcile, which has queued another.
  return held->has_failure() ? OutcomeOf(held->failure()) : Outcome(Reason::kUnchanged);
}

Step<> JoinGroup(SandboxContext& ctx) {
  const Sandbox& child = ctx.sandbox;
  const SandboxPtr group = ctx.deps.cluster.Get(child.ns, child.owner_name);
  if (!group || !Admits(*group, child)) {
    return Outcome(Reason::kNotInGroup,
                   Cat("It has the label ", kIndexLabel, ", but no group is adding it. Scale a ",
                       "group to add a child, or leave out the label to make a fork of its own."));
  }
  const Status& from = group->status;
  // The group is about to delete it or detach it.
  if (group->deleting || (from.scale_up && from.scale_up->failure))
    return Outcome(Reason::kUnchanged);
  ctx.status.node_name = from.node_name;
  ctx.status.fork_snapshot_taken = true;
  ctx.status.fork_point = from.fork_point;
  ctx.status.node_selector = from.node_selector;
  ctx.status.holds_secrets |= from.holds_secrets;
  return {};
}

}  // namespace ramet::op
