#include "operator/sandbox/moves.h"

#include "operator/sandbox/vm_changes.h"

namespace ramet::op {
namespace {

constexpr RetryPolicy kFetchRetries{Operation::kFetchVm, {std::chrono::minutes(1)}};

std::optional<MoveObservation::Peer> FindPeer(const SandboxContext& ctx, const HuskClient& node) {
  for (const HuskClientPtr& other : ctx.deps.nodes.All()) {
    if (other.get() == &node || !other->connected()) continue;
    MoveObservation::Peer peer{other->name(), other->Busy(ctx.sandbox.uid),
                               other->FindVm(ctx.sandbox.uid)};
    if (peer.busy || peer.copy) return peer;
  }
  return std::nullopt;
}

bool StaysSuspended(const VmObservation& seen) {
  return seen.spec.suspend || seen.observed->vm.suspended_for_idleness();
}

// Whether it is to resume, and its node has no room for that.
bool IsCrowdedOut(const HuskClient& node, const VmObservation& seen) {
  const husk::Vm& vm = seen.observed->vm;
  if (vm.state() != husk::Vm::SUSPENDED || StaysSuspended(seen) || (seen.busy && !vm.departing()))
    return false;
  const husk::NodeCapacity capacity = node.capacity();
  return capacity.bytes() < ReservationFor(capacity, vm.shape().memory_bytes());
}

// Without the nodes that have just failed to fetch it.
Candidates RankTargets(SandboxContext& ctx, const HuskClient& node, const husk::Vm& vm,
                       uint64_t memory_bytes) {
  Candidates targets =
      ctx.RankNodes({.memory_bytes = memory_bytes,
                     .selector = ctx.status.node_selector,
                     // An earlier husk may not be able to load what this one saves.
                     .revision = node.capacity().revision(),
                     .processor = vm.shape().processor()});
  std::erase_if(targets.nodes, [&](const HuskClientPtr& other) {
    if (other.get() == &node) return true;
    const Step<> due = CheckBackoff(ctx, *other, ctx.sandbox.uid, kFetchRetries);
    if (!due) ++targets.rejections[due.error().message];
    return !due;
  });
  return targets;
}

Candidates FindTargets(SandboxContext& ctx, const HuskClient& node, const VmObservation& seen) {
  const husk::Vm& vm = seen.observed->vm;
  const uint64_t bytes = StaysSuspended(seen) ? 0 : vm.shape().memory_bytes();
  Candidates targets = RankTargets(ctx, node, vm, bytes);
  if (!targets.nodes.empty()) return targets;
  ctx.demand = {bytes, ctx.status.node_selector};
  // Better that it waits on another node's disk than ends with this node.
  return ctx.deps.nodes.IsGoing(node.name()) ? RankTargets(ctx, node, vm, 0) : targets;
}

// Saving a guest keeps about one processor busy. With more at once, none would be safe any sooner.
size_t MostInFlight(const SandboxContext& ctx, const HuskClient& node) {
  constexpr size_t kLeast = 4;
  const Nodes::Lease lease = ctx.deps.nodes.LeaseOf(node.name());
  return std::max<size_t>(lease && lease->husk ? lease->husk->cpus : 0, kLeast);
}

size_t CountInFlight(const HuskClient& node) {
  const auto departing = [](const auto& observed) { return observed->vm.departing(); };
  return node.busy_count() + std::ranges::count_if(node.List().vms, departing);
}

bool HasUnrecordedCapture(const SandboxContext& ctx, const HuskClient& node) {
  const auto is_there = [&](const kube::Object& copy) {
    return node.Busy(copy.uid) || node.FindForkPoint(copy.uid) || node.FindBranch(copy.uid);
  };
  const auto is_unrecorded = [&](const BranchPtr& branch) {
    return branch->ns == ctx.sandbox.ns && branch->status.nodes.empty() &&
           branch->spec.source.from_sandbox == Named{ctx.sandbox.name} && is_there(*branch);
  };
  return std::ranges::any_of(ctx.deps.cluster.WaitingFor(ctx.sandbox),
                             [&](const SandboxPtr& fork) { return is_there(*fork); }) ||
         std::ranges::any_of(ctx.deps.cluster.AllBranches(), is_unrecorded);
}

husk::FetchVmRequest MakeFetchRequest(const SandboxContext& ctx, const HuskClient& from,
                                      const husk::Vm& vm) {
  husk::FetchVmRequest request;
  *request.mutable_ref() = vm.ref();
  request.mutable_peer()->set_address(from.address());
  *request.mutable_peer()->mutable_manifest() = vm.manifest();
  if (vm.holds_secrets()) *request.mutable_keys() = ctx.deps.keys.Find(ctx.sandbox.ns);
  return request;
}

}  // namespace

Step<std::string> MoveIfNeeded(SandboxContext& ctx, HuskClient& node, const VmObservation& seen) {
  const bool draining = ctx.deps.sentinels.IsDraining(node.name());
  if (!draining && !IsCrowdedOut(node, seen)) return std::string();
  ctx.RequeueAfter(kPollInterval);
  // A move may begin only once the stored status names the node that it leaves.
  if (ctx.sandbox.status.node_name != node.name() || !ctx.sandbox.is_up()) return std::string();

  const husk::Vm& vm = seen.observed->vm;
  const auto peer = FindPeer(ctx, node);
  const Candidates targets = FindTargets(ctx, node, seen);
  const MoveDecision decision =
      DecideMove({.vm = vm,
                  .node = node.name(),
                  .peer = peer,
                  .target = targets.nodes.empty() ? "" : targets.nodes.front()->name(),
                  .draining = draining,
                  .in_flight = CountInFlight(node),
                  .most_in_flight = MostInFlight(ctx, node),
                  .announced = HasReason(ctx.sandbox.status, Reason::kMoving),
                  .unrecorded_capture = peer && HasUnrecordedCapture(ctx, node)});
  switch (decision.action) {
    case MoveAction::kNoTarget:
      return draining ? Cat(" Its node is being drained. ", targets.Explain()) : "";
    case MoveAction::kAwaitTurn:
      return std::string();
    case MoveAction::kDepart: {
      husk::SuspendRequest request;
      request.set_departing(true);
      TRY(Suspend(ctx, node, std::move(request)));
      break;
    }
    case MoveAction::kFetch:
      targets.nodes.front()->FetchVm(MakeFetchRequest(ctx, node, vm));
      break;
    case MoveAction::kAwaitPeer:
      break;
    case MoveAction::kHandOver:
      ctx.status.node_name = peer->name;
      break;
    case MoveAction::kDeleteStaleCopy:
      ctx.deps.nodes.Get(peer->name)->DeleteVm(vm.ref());
      break;
  }
  return decision.outcome;
}

}  // namespace ramet::op
