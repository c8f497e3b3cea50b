#include "operator/sandbox/failover.h"

#include "operator/sandbox/checkpoints.h"
#include "operator/sandbox/launch.h"
#include "operator/sandbox/vm_changes.h"

namespace ramet::op {
namespace {

struct FoundVm {
  HuskClientPtr node;
  HuskClient::Cached<ObservedVm> observed;
};

bool IsSuccessor(const Sandbox& sandbox, const husk::Vm& vm) {
  return vm.failover().count() > FailoversSoFar(sandbox.status);
}

// A node whose kubelet is alive still runs its VMs, as when only its husk is being upgraded. And a
// husk that renews its Lease hasn't fenced them.
bool IsGivenUp(SandboxContext& ctx, const HuskClient& node) {
  if (ctx.deps.nodes.IsReady(node.name())) return false;
  Deadline due = node.lost_at();
  if (ctx.deps.nodes.Exists(node.name())) {
    const Clock::time_point heard =
        std::max(due - kNodeGrace, ctx.deps.nodes.RenewedAt(node.name()));
    due = std::max(due, heard + PatienceOf(ctx));
  }
  if (Clock::now() < due) ctx.RequeueAfter(due - Clock::now());
  return Clock::now() >= due;
}

// The newest that a node which answers, or a registry, has. Failing that, one that a node may bring
// back, unless that is the one that the sandbox is on.
BranchPtr ChooseCheckpoint(const SandboxContext& ctx, const Checkpoints& checkpoints) {
  for (const BranchPtr& branch : {checkpoints.next, checkpoints.latest}) {
    if (!branch || branch->status.digest.empty()) continue;
    if (IsInRegistry(*branch) || !ctx.deps.nodes.NodesWithBranch(branch->uid).empty())
      return branch;
  }
  const auto is_another = [&](const std::string& node) { return node != ctx.status.node_name; };
  const BranchPtr& latest = checkpoints.latest;
  return latest && std::ranges::any_of(latest->status.nodes, is_another) ? latest : nullptr;
}

// As just after another replica of the operator has recorded it.
Result<bool> CacheLacksCheckpoint(const SandboxContext& ctx) {
  const std::string uid = ctx.sandbox.status.checkpoint.value_or(CheckpointStatus{}).branch_uid;
  if (uid.empty()) return false;
  if (const BranchPtr cached = ctx.deps.cluster.BranchWithUid(uid))
    return cached->status.digest.empty();
  return TRY(ctx.deps.cluster.ListUids(ctx.sandbox.ns)).contains(uid);
}

Outcome Restoring(const std::string& checkpoint_time) {
  return {Reason::kRestoring,
          Cat("Its VM is lost or out of reach, so it is being restored from its ", "checkpoint of ",
              checkpoint_time, ".")};
}

// No failure of a failover is the sandbox's end, as its checkpoint and perhaps its VM still exist.
Outcome FailoverTrouble(SandboxContext& ctx, Outcome outcome) {
  if (ctx.DispositionOf(outcome) == Disposition::kFinal) outcome.reason = Reason::kChangeFailed;
  outcome.message.insert(0, "It is being restored from its checkpoint. ");
  return outcome;
}

Outcome HandOver(SandboxContext& ctx, const FoundVm& successor, const Checkpoints& checkpoints) {
  const husk::Failover& failover = successor.observed->vm.failover();
  const std::string& time = failover.checkpoint_time();
  if (!HasReason(ctx.sandbox.status, Reason::kRestoring)) return Restoring(time);
  const std::string from = std::exchange(ctx.status.node_name, successor.node->name());
  ctx.status.failover = Failover{failover.count(), time, from, kube::FormatMicroTime(ctx.now)};
  // One that is under way may be of the old VM, from after that instant.
  if (ctx.status.checkpoint)
    FinishNextCheckpoint(ctx, checkpoints,
                         checkpoints.next && checkpoints.next->status.time == time);
  const Outcome why(
      ctx.deps.nodes.Get(from)->connected() ? Reason::kVmLost : Reason::kNodeLost,
      Cat("It lost its VM on node ", from, ", and came back on ", ctx.status.node_name,
          " from its checkpoint of ", time, ". What it did after that is gone."));
  RemoveCondition(ctx.status, kRestoredCondition);
  SetCondition(ctx.status, kRestoredCondition, true, why.cause(), ctx.now);
  return Restoring(time);
}

Outcome AwaitSuccessor(SandboxContext& ctx, const FoundVm& successor,
                       const Checkpoints& checkpoints) {
  const husk::Vm& vm = successor.observed->vm;
  if (vm.state() == husk::Vm::STARTING) return Restoring(vm.failover().checkpoint_time());
  if (vm.state() != husk::Vm::ENDED) return HandOver(ctx, successor, checkpoints);
  if (Clock::now() >= successor.observed->at + kChangeBackoff.first)
    successor.node->DeleteVm(vm.ref());
  return FailoverTrouble(ctx, OutcomeOf(vm.failure()));
}

// On the nodes that answer, the sandbox's own first.
std::vector<FoundVm> FindVms(const SandboxContext& ctx) {
  std::vector<FoundVm> found;
  for (const HuskClientPtr& node : ctx.deps.nodes.All()) {
    auto observed = node->FindVm(ctx.sandbox.uid);
    if (!observed || !node->connected()) continue;
    const bool own = node->name() == ctx.status.node_name;
    found.insert(own ? found.begin() : found.end(), {node, std::move(observed)});
  }
  return found;
}

}  // namespace

std::chrono::milliseconds PatienceOf(const SandboxContext& ctx) {
  const Sandbox& sandbox = ctx.sandbox;
  const auto policy = EffectiveSpecOf(sandbox, ctx.deps.cluster.GroupOf(sandbox).get()).checkpoint;
  if (!policy) return {};
  const auto given = kube::ParseDuration(policy->failover_after);
  return given ? std::chrono::floor<std::chrono::milliseconds>(*given) : kNodeGrace;
}

Step<> FailOverIfLost(SandboxContext& ctx) {
  const Sandbox& sandbox = ctx.sandbox;
  if (!sandbox.status.checkpoint) return {};
  const HuskClientPtr home = ctx.deps.nodes.Get(ctx.status.node_name);
  const bool connected = home->connected();
  const auto own = home->FindVm(sandbox.uid);
  if (connected && own && !IsSuccessor(sandbox, own->vm)) return {};
  const auto policy = EffectiveSpecOf(sandbox, ctx.deps.cluster.GroupOf(sandbox).get()).checkpoint;
  if (!connected && !(policy && IsGivenUp(ctx, *home))) return {};

  ctx.RequeueAfter(kPollInterval);
  const Checkpoints checkpoints = FindCheckpoints(ctx);
  const std::vector<FoundVm> found = FindVms(ctx);
  for (const FoundVm& each : found) {
    const husk::Vm& vm = each.observed->vm;
    // Its own node has come back during this reconcile, which has queued another.
    if (each.node == home && !IsSuccessor(sandbox, vm)) return Outcome(Reason::kUnchanged);
    // One from an older checkpoint is left over from a failover that was called off.
    const std::string& time = vm.failover().checkpoint_time();
    const bool fresh = time == sandbox.status.checkpoint->time ||
                       (checkpoints.next && time == checkpoints.next->status.time);
    if (each.node == home || (IsSuccessor(sandbox, vm) && fresh))
      return AwaitSuccessor(ctx, each, checkpoints);
  }
  const BranchPtr checkpoint = policy ? ChooseCheckpoint(ctx, checkpoints) : nullptr;
  if (!checkpoint && policy && TRY(CacheLacksCheckpoint(ctx))) return Outcome(Reason::kUnchanged);
  if (!checkpoint) return {};
  const Outcome restoring = Restoring(checkpoint->status.time);
  // Storing another reason rules out a move's hand-over, and only then may its copy go.
  if (HasReason(sandbox.status, Reason::kMoving)) return restoring;
  if (!found.empty() && !TRY(ctx.deps.cluster.IsCurrent(sandbox))) return restoring;
  for (const FoundVm& each : found) each.node->DeleteVm(RefOf(sandbox));
  const auto is_busy = [&](const HuskClientPtr& node) {
    return node->connected() && node->Busy(sandbox.uid);
  };
  if (!found.empty() || std::ranges::any_of(ctx.deps.nodes.All(), is_busy)) return restoring;
  const Step<> launched = LaunchFromCheckpoint(ctx, *checkpoint);
  return launched ? restoring : FailoverTrouble(ctx, launched.error());
}

Step<> SyncFence(SandboxContext& ctx, HuskClient& node) {
  const Sandbox& sandbox = ctx.sandbox;
  if (sandbox.status.phase == Phase::kPending) return {};
  const auto observed = node.FindVm(sandbox.uid);
  if (!observed || node.capacity().revision() < husk::FENCES) return {};
  const husk::Fence& fence = observed->vm.fence();
  husk::SetFenceRequest request;
  *request.mutable_ref() = RefOf(sandbox);
  request.set_after_ms(PatienceOf(ctx).count());
  request.set_lapses(fence.lapses());
  if (fence.after_ms() == request.after_ms() && fence.state() != husk::Fence::UNCONFIRMED)
    return {};
  // Storing another reason rules out a hand-over, and brings on the next reconcile.
  if (HasReason(sandbox.status, Reason::kRestoring)) return {};
  if (!TRY(ctx.deps.cluster.IsCurrent(sandbox))) return Outcome(Reason::kUnchanged);
  TRY(node.SetFence(request).In("set its fence"));
  return {};
}

}  // namespace ramet::op
