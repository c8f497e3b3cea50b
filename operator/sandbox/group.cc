#include "operator/sandbox/group.h"

#include "lib/base/thread.h"
#include "operator/sandbox/fork_point.h"
#include "operator/sandbox/resize.h"

namespace ramet::op {
namespace {

// A group's timings are those of the child that took longest to start.
void RecordSlowest(const Children& children, Status& status) {
  Timings slowest;
  for (const SandboxPtr& child : children) {
    const Timings timings = child->status.timings.value_or(Timings{});
    // All have one unit and three decimals, so the longer text is the longer time.
    if (std::pair(timings.total.size(), timings.total) >
        std::pair(slowest.total.size(), slowest.total)) {
      slowest = timings;
    }
  }
  slowest.capture = status.timings.value_or(Timings{}).capture;
  status.timings = slowest;
}

// Records a scale-up that has no children yet.
ScaleUp& NewScaleUp(SandboxContext& ctx) {
  Status& status = ctx.status;
  status.scale_up = ScaleUp{.first_index = status.next_index.value_or(0),
                            .previous_replicas = status.observed_replicas.value_or(0)};
  status.observed_replicas = ctx.sandbox.spec.replicas;
  return *status.scale_up;
}

Outcome BeginScaleUp(SandboxContext& ctx, int64_t count) {
  const husk::Shape shape = TRY(RequireForkPoint(ctx));
  TRY(CheckChildNames(ctx, count));
  TRY(CheckQuota(ctx, shape, count));
  ctx.status.next_index = NewScaleUp(ctx).first_index + count;
  ctx.status.waiting.reset();
  return ScaleUpProgress(ctx.status);
}

Step<> CreateChildren(SandboxContext& ctx, ScaleUp& scale_up) {
  const Sandbox& group = ctx.sandbox;
  std::vector<std::string> uids(ctx.status.next_index.value_or(0) - scale_up.first_index);
  const Result<> created = InParallel(uids.size(), [&](size_t i) -> Result<> {
    const int64_t index = scale_up.first_index + static_cast<int64_t>(i);
    const SandboxPtr child = TRY(ctx.deps.cluster.CreateChild(group, index));
    if (!Admits(group, *child)) {
      return Error{Cat("Sandbox ", child->name, " isn't the child that the group asked for"),
                   EEXIST};
    }
    uids[i] = child->uid;
    return {};
  });
  if (!created) {
    const Error& error = created.error();
    if (kube::IsForbidden(error)) return Outcome(Reason::kForbidden, error.message + ".");
    // An admission webhook's refusal is a 400.
    if (kube::IsInvalid(error) || error.code == 400)
      return Outcome(Reason::kChildInvalid, error.message + ".");
    if (error.code == EEXIST) return Outcome(Reason::kNameConflict, error.message + ".");
    return error;
  }
  scale_up.uids = std::move(uids);
  return {};
}

// A final outcome fails only the scale-up. Its children are removed once that is stored, and
// DecideScaling then says what it means for the group.
Outcome FailScaleUpIfFinal(SandboxContext& ctx, Outcome outcome) {
  if (ctx.DispositionOf(outcome) != Disposition::kFinal) return outcome;
  (ctx.status.scale_up ? *ctx.status.scale_up : NewScaleUp(ctx)).failure = outcome.cause();
  return ScaleUpProgress(ctx.status);
}

// Passes once the group has the children that it is to have.
Step<> Scale(SandboxContext& ctx) {
  Status& status = ctx.status;
  const int64_t wanted = ctx.sandbox.spec.replicas.value_or(0);
  GroupObservation seen{ctx.sandbox, status, CountChildren(ctx)};
  // Each action that goes round again removes its own cause.
  for (;;) {
    const ScaleDecision decision = DecideScaling(seen);
    switch (decision.action) {
      case ScaleAction::kClearFailure:
        status.observed_replicas = status.scale_up->previous_replicas;
        status.scale_up.reset();
        break;
      case ScaleAction::kScaleDown:
        status.observed_replicas = std::min(status.observed_replicas.value_or(0), wanted);
        // The lower count is stored first, or a later scale-up wouldn't know that children have
        // gone.
        if (!decision.children.empty() && ctx.sandbox.status.observed_replicas > wanted) {
          return Outcome(Reason::kUpdating, "Removing children.");
        }
        TRY(DeleteChildren(ctx.deps, decision.children));
        for (const SandboxPtr& child : decision.children) std::erase(seen.children, child);
        break;
      case ScaleAction::kFinishScaleUp:
        RecordSlowest(decision.children, status);
        status.scale_up.reset();
        break;
      case ScaleAction::kBeginScaleUp:
        return FailScaleUpIfFinal(ctx, BeginScaleUp(ctx, decision.count));
      case ScaleAction::kCreateChildren: {
        const Step<> created = CreateChildren(ctx, *status.scale_up);
        return created ? decision.outcome : FailScaleUpIfFinal(ctx, created.error());
      }
      case ScaleAction::kRemoveNewChildren:
        TRY(DeleteChildren(ctx.deps, decision.children));
        return decision.outcome;
      case ScaleAction::kAwaitChildren:
        return FailScaleUpIfFinal(ctx, decision.outcome);
      case ScaleAction::kReportFailure:
        return decision.outcome;
      case ScaleAction::kNone:
        status.observed_replicas = wanted;
        return {};
    }
  }
}

// A child keeps rules that a user gave it until the group's own change.
Result<> PropagateNetwork(SandboxContext& ctx) {
  Children stale = CountChildren(ctx);
  std::erase_if(stale, [&](const SandboxPtr& child) {
    return child->deleting || child->group_network == ctx.sandbox.spec.network;
  });
  return InParallel(stale.size(), [&](size_t i) {
    return ctx.deps.cluster.PropagateNetwork(ctx.sandbox, *stale[i]);
  });
}

// Marks the fork point as released once forkPointRetention has passed, but never before the first
// children are Ready, nor while a scale-up is under way or waits to begin.
void CheckRetention(SandboxContext& ctx) {
  Status& status = ctx.status;
  const Spec& spec = ctx.sandbox.spec;
  if (!status.fork_point || status.ready_time.empty() || spec.source.is_branch()) return;
  if (status.scale_up ? !status.scale_up->failure : spec.replicas > status.observed_replicas)
    return;
  status.fork_point->released |=
      ctx.HasPassed(EndOf(status.fork_point->time, spec.fork_point_retention));
}

}  // namespace

Children CountChildren(SandboxContext& ctx) {
  const Sandbox& group = ctx.sandbox;
  Children children = ctx.deps.cluster.OwnedBy(group);
  std::erase_if(children, [&](const SandboxPtr& child) { return !IsChildOf(group, *child); });
  std::ranges::sort(children, {}, [](const SandboxPtr& child) { return child->index; });
  ctx.status.selector = Cat(kGroupLabel, "=", group.name);
  ctx.status.replicas =
      std::ranges::count_if(children, [](const SandboxPtr& child) { return !child->deleting; });
  ctx.status.ready_replicas = std::ranges::count_if(children, [](const SandboxPtr& child) {
    return !child->deleting && IsUsable(child->status);
  });
  return children;
}

Step<> CheckChildNames(SandboxContext& ctx, int64_t count) {
  const int64_t first = ctx.status.next_index.value_or(0);
  for (int64_t index = first; index < first + count; ++index) {
    const std::string name = ChildName(ctx.sandbox.name, index);
    if (!ctx.deps.cluster.Get(ctx.sandbox.ns, name)) continue;
    return Outcome(Reason::kNameConflict, Cat("A child needs the name of Sandbox ", name,
                                              ". Delete that, or give the group another name."));
  }
  return {};
}

Step<> CheckQuota(SandboxContext& ctx, const husk::Shape& shape, int64_t count) {
  const Result<> fits = ctx.deps.quotas.Check(ctx.sandbox.ns, TRY(ShapeOfCopy(ctx, shape)), count);
  if (fits) return {};
  return Outcome(Reason::kQuotaExceeded, fits.error().message + ".");
}

Result<> DeleteChildren(const Dependencies& deps, const Children& children) {
  Children doomed = children;
  std::erase_if(doomed, [](const SandboxPtr& child) { return child->deleting; });
  return InParallel(doomed.size(), [&](size_t i) { return deps.cluster.Delete(*doomed[i]); });
}

Outcome ReconcileGroup(SandboxContext& ctx) {
  const Sandbox& group = ctx.sandbox;
  Status& status = ctx.status;
  TRY(PropagateNetwork(ctx));
  TRY(EnsureForkPoint(ctx));
  Advance(Trigger::kLaunched, status);
  status.holds_secrets |= HoldsSecrets(group);
  CheckRetention(ctx);
  if (status.fork_point && !status.fork_point->released) {
    ReplicateIfDraining(ctx, group.uid, status.node_selector,
                        [&](HuskClient& to) { return CopyForkPoint(ctx, group.uid, to); });
  }
  const Step<> scaled = Scale(ctx);
  Children children = CountChildren(ctx);
  TRY(scaled);
  return SummarizeGroup({group, status, std::move(children)});
}

}  // namespace ramet::op
