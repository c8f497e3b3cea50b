#include "operator/controller/sweep.h"

#include <map>
#include <set>

namespace ramet::op {
namespace {

class Sweeper {
 public:
  // What the node holds is read first, so an object that asked for any of it is in a later list.
  Sweeper(const Dependencies& deps, HuskClient& node)
      : deps_(deps), node_(node), inventory_(node.List()) {}

  Result<bool> Run() {
    for (const auto& observed : inventory_.vms) {
      const husk::Ref& ref = observed->vm.ref();
      const bool orphan = TRY(IsOrphan(ref));
      if (!orphan && !TRY(IsStray(observed->vm))) continue;
      if (orphan && !node_.Busy(ref.id())) Report(ref);
      node_.DeleteVm(ref);
      busy_ = true;
    }
    for (const auto& pool : inventory_.pools) {
      if (!TRY(IsOrphan(pool->ref()))) continue;
      husk::KeepPoolRequest request;
      *request.mutable_ref() = pool->ref();
      TRY(node_.KeepPool(request));
    }
    for (const auto& fork_point : inventory_.fork_points) {
      if (!TRY(IsOrphan(fork_point->ref()))) continue;
      node_.ReleaseForkPoint(fork_point->ref(), /*forget=*/true);
      busy_ = true;
    }
    for (const auto& branch : inventory_.branches) {
      if (!TRY(IsOrphan(branch->ref()))) continue;
      node_.DeleteBranch(branch->ref());
      busy_ = true;
    }
    for (const std::string& ns : inventory_.template_namespaces) {
      // While a namespace is still emptying, so that one made under its name can't inherit them.
      if (TRY(deps_.cluster.NamespaceHasEnded(ns))) TRY(node_.DropTemplates(ns));
    }
    return busy_;
  }

 private:
  // Whether its Sandbox's VM is on another node: it has moved or failed over, or one of those has
  // been given up, or it was started elsewhere while this node was disconnected.
  Result<bool> IsStray(const husk::Vm& vm) {
    const SandboxPtr sandbox = deps_.cluster.SandboxWithUid(vm.ref().id());
    if (!sandbox || !LooksStray(*sandbox, vm)) return false;
    // If the cache is behind, the change that it lacks brings on another sweep.
    if (!TRY(deps_.cluster.IsCurrent(*sandbox))) return false;
    // That answer can take long enough for the VM to move back here.
    busy_ = true;
    const auto latest = node_.FindVm(sandbox->uid);
    return deps_.cluster.SandboxWithUid(sandbox->uid) == sandbox && latest &&
           LooksStray(*sandbox, latest->vm);
  }

  bool LooksStray(const Sandbox& sandbox, const husk::Vm& vm) const {
    const Status& status = sandbox.status;
    const std::string& home = status.node_name;
    if (status.phase == Phase::kPending || home.empty() || home == node_.name()) return false;
    const int64_t failovers = FailoversSoFar(status);
    if (vm.failover().count() < failovers) return true;

    const HuskClientPtr node = deps_.nodes.Get(home);
    const auto own = node->connected() ? node->FindVm(sandbox.uid) : nullptr;
    if (!own) return false;
    // A write that hands it to this node may be on its way for as long as the status says Restoring
    // or Moving.
    if (vm.failover().count() > failovers) return !HasReason(status, Reason::kRestoring);
    return !deps_.sentinels.IsDraining(home) &&
           !(own->vm.departing() && HasReason(status, Reason::kMoving));
  }

  // A deletion can't be undone, so the API server has to confirm what the cache says.
  Result<bool> IsOrphan(const husk::Ref& ref) {
    const Cluster& cluster = deps_.cluster;
    if (cluster.SandboxWithUid(ref.id()) || cluster.BranchWithUid(ref.id()) ||
        cluster.PoolWithUid(ref.id())) {
      return false;
    }
    if (!uids_.contains(ref.ns())) {
      std::set<std::string> uids = TRY(deps_.cluster.ListUids(ref.ns()));
      uids_.emplace(ref.ns(), std::move(uids));
    }
    return !uids_[ref.ns()].contains(ref.id());
  }

  void Report(const husk::Ref& ref) {
    deps_.events.Record(
        {.ns = ref.ns(),
         .name = ref.id(),
         .uid = ref.id(),
         .warning = true,
         .reason = "OrphanReaped",
         .note = Cat("Deleting a VM on node ", node_.name(), " that belongs to no Sandbox.")});
  }

  const Dependencies& deps_;
  HuskClient& node_;
  const HuskClient::Inventory inventory_;
  std::map<std::string, std::set<std::string>> uids_;
  bool busy_ = false;
};

}  // namespace

Result<bool> Sweep(const Dependencies& deps) {
  bool busy = false;
  Result<> failure;
  for (const HuskClientPtr& node : deps.nodes.All()) {
    if (!node->connected()) continue;
    if (const Result<bool> swept = Sweeper(deps, *node).Run()) {
      busy |= *swept;
    } else {
      failure = swept.error();
    }
  }
  TRY(failure);
  return busy;
}

Result<Requeue> ForgetIfDeleted(const Dependencies& deps, const HuskClient& node) {
  constexpr std::chrono::minutes kLingering{10};
  const Nodes::Lease lease = deps.nodes.LeaseOf(node.name());
  if (!lease || node.connected() || deps.nodes.Exists(node.name())) return Requeue();
  const Deadline due = std::max(node.lost_at(), deps.nodes.RenewedAt(node.name())) + kLingering;
  if (Clock::now() < due) return Requeue(due - Clock::now());
  if (TRY(deps.cluster.NodeIsGone(node.name()))) TRY(deps.nodes.Forget(*lease));
  return Requeue();
}

}  // namespace ramet::op
