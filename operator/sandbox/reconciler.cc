// The frame of every reconcile: deletion, expiry, clean-up, and the one place that stores a status.

#include "operator/sandbox/reconciler.h"

#include "operator/cluster/audit.h"
#include "operator/sandbox/checkpoints.h"
#include "operator/sandbox/decisions.h"
#include "operator/sandbox/failover.h"
#include "operator/sandbox/group.h"
#include "operator/sandbox/restart.h"
#include "operator/sandbox/vm.h"

namespace ramet::op {
namespace {

using namespace std::chrono_literals;

// How long progress goes unreported, so that a quick fork spends no writes on it.
constexpr auto kQuietPeriod = 1s;

// Works on removing the Sandbox's fork point, and any saved copy of it, from the node. Returns
// whether they are gone. `forget` also removes the record that the fork point was taken.
bool FreeForkPoint(SandboxContext& ctx, HuskClient& node, bool forget) {
  const std::string& id = ctx.sandbox.uid;
  const auto fork_point = node.FindForkPoint(id);
  if (fork_point && (forget || !fork_point->has_failure())) {
    node.ReleaseForkPoint(RefOf(ctx.sandbox), forget);
  } else if (node.FindBranch(id)) {
    node.DeleteBranch(RefOf(ctx.sandbox));
  } else {
    return true;
  }
  ctx.RequeueAfter(1s);
  return false;
}

// The same for all that the node has of the Sandbox, its VM first.
bool CleanUpNode(SandboxContext& ctx, HuskClient& node, bool forget) {
  if (node.FindVm(ctx.sandbox.uid)) {
    node.DeleteVm(RefOf(ctx.sandbox));
  } else if (FreeForkPoint(ctx, node, forget) && !node.Busy(ctx.sandbox.uid)) {
    return true;
  }
  ctx.RequeueAfter(1s);
  return false;
}

// Removes the finalizer once the Sandbox's children, Service, VM and fork point are gone.
Result<> Finalize(SandboxContext& ctx) {
  const Sandbox& sandbox = ctx.sandbox;
  // The garbage collector is detaching the children, for `kubectl delete --cascade=orphan`.
  if (sandbox.is_group() && sandbox.HasFinalizer("orphan")) return {};
  bool done = true;
  if (sandbox.is_group()) {
    const std::vector<SandboxPtr> children = CountChildren(ctx);
    TRY(DeleteChildren(ctx.deps, children));
    done = children.empty();
  }
  TRY(ctx.deps.services.Remove(sandbox));
  // Any node can have something of it, before a status says so or as a copy.
  const HuskClientPtr own =
      sandbox.status.node_name.empty() ? nullptr : ctx.deps.nodes.Get(sandbox.status.node_name);
  for (const HuskClientPtr& node : ctx.deps.nodes.All()) {
    if (node->connected()) {
      done &= CleanUpNode(ctx, *node, /*forget=*/true);
    } else if (node == own && Clock::now() < node->lost_at()) {
      ctx.RequeueAfter(node->lost_at() - Clock::now());
      done = false;
    }
  }
  // Whatever is left on a lost node is swept if the node comes back.
  if (!done || !sandbox.HasFinalizer(kFinalizer)) return {};
  TRY(ctx.deps.cluster.SetFinalizer(sandbox, false));
  Audit("delete", Sandbox::kKind, sandbox);
  return {};
}

// Frees a fork point that nothing more can start from, and all of a Sandbox that has ended but the
// disk that it keeps. It goes by the stored status, so nothing is destroyed before the reason is on
// record.
void FreeUnneeded(SandboxContext& ctx) {
  const Sandbox& sandbox = ctx.sandbox;
  const auto& recorded = sandbox.status.fork_point;
  const bool used_up = recorded && (sandbox.is_group() ? recorded->released : sandbox.is_up());
  if (!used_up && !sandbox.finished()) return;
  for (const HuskClientPtr& node : ctx.deps.nodes.All()) {
    if (!node->connected()) continue;
    const bool has_its_disk =
        sandbox.failed_with_disk() && node->name() == sandbox.status.node_name;
    sandbox.finished() && !has_its_disk ? CleanUpNode(ctx, *node, /*forget=*/false)
                                        : FreeForkPoint(ctx, *node, /*forget=*/false);
  }
}

// Deletes a Sandbox that has ended once its ttlSecondsAfterFinished has passed.
Result<> DeleteIfDue(SandboxContext& ctx) {
  const std::optional<int64_t>& seconds = ctx.sandbox.spec.ttl_seconds_after_finished;
  if (!seconds) return {};
  // An earlier release recorded no such time.
  if (ctx.status.finish_time.empty()) ctx.status.finish_time = kube::FormatTime(ctx.now);
  if (!ctx.HasPassed(EndOf(ctx.status.finish_time, Cat(*seconds, "s")))) return {};
  return ctx.deps.cluster.Delete(ctx.sandbox);
}

Outcome RunSteps(SandboxContext& ctx) {
  FreeUnneeded(ctx);
  if (ctx.sandbox.finished()) {
    if (ctx.sandbox.is_group()) CountChildren(ctx);
    TRY(ReviveIfAsked(ctx));
    TRY(ctx.deps.services.Remove(ctx.sandbox));
    TRY(DeleteIfDue(ctx));
    return Reason::kUnchanged;
  }
  if (!ctx.sandbox.spec.node_selector.empty()) {
    ctx.status.node_selector = ctx.sandbox.spec.node_selector;
  }
  const ExpiryDecision expiry =
      DecideExpiry(ctx.sandbox, ctx.deps.cluster.GroupOf(ctx.sandbox).get(), ctx.now);
  if (expiry.outcome) return *expiry.outcome;
  if (expiry.due) ctx.RequeueAfter(*expiry.due - ctx.now);
  return ctx.sandbox.is_group() ? ReconcileGroup(ctx) : ReconcileVm(ctx);
}

// For a status that has just been stored. A group speaks for its children while all goes well.
void RecordEvents(const SandboxContext& ctx, const Verdict& verdict) {
  const Sandbox& sandbox = ctx.sandbox;
  const Status& before = sandbox.status;
  const Status& after = ctx.status;
  const auto record = [&](bool warning, const std::string& reason, const std::string& note) {
    if (warning || !sandbox.claims_to_be_child()) ctx.RecordEvent(warning, reason, note);
  };
  if (after.fork_point && !before.fork_point) {
    const Source& from = sandbox.spec.source;
    const std::string source = from.from_sandbox.value_or(Named{after.branch}).name;
    if (from.from_sandbox) {
      record(false, "Forked",
             Cat("Captured ", source, " in a pause of ", after.fork_point->pause, "."));
    }
    if (after.fork_point->holds_secrets) {
      record(false, "SecretsInherited",
             Cat("Copied the secrets of ", source, ", as secretInheritance: inherit allows."));
    }
  }
  if (after.failover != before.failover) {
    ctx.RecordEvent(true, kRestoredCondition, FindCondition(after, kRestoredCondition)->message);
  } else if (sandbox.is_up() && !sandbox.is_group() && after.node_name != before.node_name) {
    ctx.RecordEvent(false, "Moved",
                    Cat("Moved from node ", before.node_name, " to ", after.node_name, "."));
  }
  if (const Condition* rebooted = FindCondition(after, kRebootedCondition);
      rebooted != nullptr &&
      after.reboot.value_or(Reboot{}).count != before.reboot.value_or(Reboot{}).count) {
    ctx.RecordEvent(true, kRebootedCondition, rebooted->message);
  }
  if (after.rollback && after.rollback != before.rollback) {
    const auto& failure = after.rollback->failure;
    record(failure.has_value(), failure ? "RollbackFailed" : "RolledBack",
           failure ? failure->message : Cat("Rolled back to Branch ", after.branch, "."));
  }
  if (const Condition* trouble = NewCheckpointTrouble(before, after))
    ctx.RecordEvent(true, "CheckpointFailed", trouble->message);
  for (const Incident& incident : after.incidents) {
    if (std::ranges::count(before.incidents, incident) == 0)
      record(true, incident.reason, incident.message);
  }
  if (!sandbox.claims_to_be_child() || !IsTrue(after, "Ready"))
    ctx.RecordReadyEvent(verdict, before, after);
}

Result<> StoreStatus(SandboxContext& ctx, const Verdict& verdict) {
  const Sandbox& sandbox = ctx.sandbox;
  // The finalizer only makes a deletion wait for the node, as the sweep finds whatever has no
  // object. So it is added now, while the node is at work, and not before.
  SandboxPtr with_finalizer;
  if (!sandbox.HasFinalizer(kFinalizer) && ctx.status.phase < Phase::kTerminated) {
    with_finalizer = TRY(ctx.deps.cluster.SetFinalizer(sandbox, true));
  }
  if (ctx.status == sandbox.status) return {};
  if (const Deadline due = sandbox.received + kQuietPeriod; verdict.quiet && Clock::now() < due) {
    ctx.RequeueAfter(due - Clock::now());
    return {};
  }

  TRY(ctx.deps.cluster.WriteStatus(with_finalizer ? *with_finalizer : sandbox, ctx.status));
  Audit(sandbox, ctx.status);
  RecordEvents(ctx, verdict);
  return {};
}

}  // namespace

Result<Requeue> Reconcile(const Dependencies& deps, const Sandbox& sandbox) {
  SandboxContext ctx(deps, sandbox);
  if (sandbox.deleting) {
    TRY(Finalize(ctx));
    return ctx.requeue;
  }
  const std::string_view lifetime = sandbox.Annotation(kDeleteAfterAnnotation);
  if (!lifetime.empty() && ctx.HasPassed(EndOf(kube::FormatTime(sandbox.created), lifetime))) {
    TRY(deps.cluster.Delete(sandbox));
    return ctx.requeue;
  }
  const Verdict verdict = ctx.Judge(RunSteps(ctx), ctx.status);
  ApplyVerdict(verdict, sandbox.generation, ctx.now, ctx.status);
  TRY(StoreStatus(ctx, verdict));
  return ctx.Finish(verdict);
}

}  // namespace ramet::op
