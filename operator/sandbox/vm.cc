#include "operator/sandbox/vm.h"

#include "operator/cluster/errors.h"
#include "operator/sandbox/checkpoints.h"
#include "operator/sandbox/decisions.h"
#include "operator/sandbox/failover.h"
#include "operator/sandbox/launch.h"
#include "operator/sandbox/moves.h"
#include "operator/sandbox/network.h"
#include "operator/sandbox/resize.h"
#include "operator/sandbox/restart.h"
#include "operator/sandbox/vm_changes.h"

namespace ramet::op {
namespace {

// `node` is null until one is known to have been given the VM.
VmObservation Observe(const SandboxContext& ctx, const HuskClient* node) {
  const Sandbox& sandbox = ctx.sandbox;
  VmObservation seen{
      .sandbox = sandbox, .status = ctx.status, .now = Clock::now(), .wall_time = ctx.now};
  if (node == nullptr) return seen;
  seen.spec = EffectiveSpecOf(sandbox, ctx.deps.cluster.GroupOf(sandbox).get());
  // In this order, since an operation ends only once the cache shows its effect.
  seen.busy = node->Busy(sandbox.uid);
  seen.observed = node->FindVm(sandbox.uid);
  seen.fork_point_saved =
      sandbox.claims_to_be_child() && !ctx.deps.nodes.NodesWithBranch(sandbox.owner_uid).empty();
  return seen;
}

Step<HuskClientPtr> RequireOwnHusk(SandboxContext& ctx) {
  const std::string& name = ctx.status.node_name;
  if (!TRY(IsNodeDeleted(ctx, name))) return RequireHusk(ctx, name);
  return Outcome(Reason::kVmLost, Cat("Node ", name, " has been deleted, and the VM with it. With ",
                                      "spec.checkpoint a sandbox outlives its node."));
}

Step<> SyncToken(SandboxContext& ctx) {
  const Result<std::string> secret =
      ctx.deps.tokens.Ensure(ctx.sandbox, Sandbox::kKind).In("make its token");
  // The Sandbox is about to be deleted with its namespace.
  if (!secret && IsNamespaceGone(secret.error())) return Outcome(Reason::kUnchanged);
  if (!secret && kube::IsForbidden(secret.error()) && !ctx.sandbox.is_up()) {
    return Outcome(Reason::kForbidden, secret.error().message + ".");
  }
  ctx.status.token_secret_name = TRY(secret);
  return {};
}

// Carries out a decision about a VM that is running or suspended.
Outcome Change(SandboxContext& ctx, HuskClient& node, const VmObservation& seen,
               VmDecision decision) {
  if (decision.action == VmAction::kRollBack) {
    TRY(RollBack(ctx, node, seen.observed->vm));
    decision = DecideVm(seen);
    if (decision.action == VmAction::kRestart) return Restart(ctx, node, seen.observed->vm);
  }
  ctx.RequeueAfter(decision.requeue_after);
  if (decision.on_disk) Advance(Trigger::kSuspended, ctx.status);
  if (decision.action == VmAction::kSuspend) TRY(Suspend(ctx, node, {}));
  if (decision.action == VmAction::kResume) TRY(Resume(ctx, node));
  if (decision.action == VmAction::kSuspendIfIdle) {
    husk::SuspendRequest request;
    request.set_idle_timeout_ms(*seen.spec.idle_timeout / std::chrono::milliseconds(1));
    // Nobody has asked for this suspension, so its failure leaves the Sandbox Ready.
    if (const Step<> asked = Suspend(ctx, node, std::move(request)); !asked) {
      ctx.RequeueAfter(kChangeBackoff.first);
      decision.outcome.message += " " + asked.error().message;
    }
  }
  return std::move(decision.outcome);
}

}  // namespace

Outcome ReconcileVm(SandboxContext& ctx) {
  const Sandbox& sandbox = ctx.sandbox;
  const bool just_launched =
      DecideVm(Observe(ctx, nullptr)).action == VmAction::kLaunch && TRY(Launch(ctx));
  if (sandbox.is_up()) TRY(FailOverIfLost(ctx));
  const HuskClientPtr node = TRY(RequireOwnHusk(ctx));
  TRY(SyncFence(ctx, *node));
  const VmObservation seen = Observe(ctx, node.get());
  if (seen.observed) RecordRestart(ctx, seen.observed->vm);
  VmDecision decision = DecideVm(seen);

  if (decision.action == VmAction::kAbortStart || decision.action == VmAction::kDeleteAborted) {
    if (decision.action == VmAction::kDeleteAborted) node->DeleteVm(RefOf(sandbox));
    Advance(Trigger::kStartAborted, ctx.status);
    // For a fork, the status goes on naming the node that has its fork point.
    if (!sandbox.spec.source.from_sandbox) ctx.status.node_name.clear();
    return decision.outcome;
  }
  if (seen.observed) RecordVm(seen.observed->vm, ctx.status);
  if (decision.action == VmAction::kReport) {
    ctx.RequeueAfter(decision.requeue_after);
    return decision.outcome;
  }

  TRY(SyncEgress(ctx, *node, just_launched));
  TRY(SyncToken(ctx));
  if (decision.action == VmAction::kAwaitStart) return decision.outcome;
  if (decision.action == VmAction::kRestart) return Restart(ctx, *node, seen.observed->vm);

  if (sandbox.is_up()) SyncCheckpoints(ctx, seen);
  const std::string drain_note = TRY(MoveIfNeeded(ctx, *node, seen));
  // Having no Service doesn't keep it from being suspended, resumed or rolled back.
  const Step<> ports = SyncPorts(ctx, *node, seen);
  if (!ports && ctx.DispositionOf(ports.error()) != Disposition::kStalled) return ports.error();
  Outcome outcome = Change(ctx, *node, seen, std::move(decision));
  SyncSize(ctx, *node, seen.observed->vm, /*may_begin=*/outcome.reason == Reason::kRunning);
  if (!ports && outcome.reason == Reason::kRunning) return ports.error();
  outcome.message += drain_note;
  return outcome;
}

}  // namespace ramet::op
