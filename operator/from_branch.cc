// A Sandbox whose source is a Branch. It records the Branch's UID, so that all of a group's
// children have one instant even if the name is given to another Branch.

#include "operator/pass.h"

namespace ramet::op {
namespace {

// A Branch may have much to write or pull.
constexpr std::chrono::minutes kBranchPatience{60};

// Why nothing can start from it now.
Outcome Unavailable(Pass& pass, const Branch& branch) {
  const Condition* stalled = FindCondition(branch.status, "Stalled");
  if (stalled == nullptr) {
    return pass.WaitFor("SourceNotReady", Cat("Branch ", branch.name, " isn't Ready yet."),
                        kBranchPatience);
  }
  const std::string message = Cat("Branch ", branch.name, ": ", stalled->message);
  if (branch.status.failed || stalled->reason == "SnapshotCorrupt") {
    return {Outcome::kFailed, stalled->reason, message};
  }
  return pass.WaitFor(stalled->reason, message);
}

}  // namespace

Step<> PinBranch(Pass& pass) {
  const Sandbox& sandbox = pass.sandbox;
  const std::string name = sandbox.spec.source.from_branch.value_or(Named{}).name;
  const BranchPtr branch = pass.world.cluster.GetBranch(kube::KeyOf(sandbox.ns, name));
  if (!branch || branch->deleting) {
    return pass.WaitFor("SourceNotFound",
                        Cat("There is no Branch ", name, " in namespace ", sandbox.ns, "."));
  }
  const BranchStatus& from = branch->status;
  if (from.digest.empty()) return Unavailable(pass, *branch);
  TRY(CheckGate("Branch " + name, from.holds_secrets, sandbox.spec.secret_inheritance));

  pass.status.fork_snapshot_taken = true;
  pass.status.holds_secrets |= from.holds_secrets;
  pass.status.branch = name;
  pass.status.fork_point = ForkPoint{.id = sandbox.uid,
                                     .branch_uid = branch->uid,
                                     .time = from.time,
                                     .holds_secrets = from.holds_secrets};
  return {};
}

Step<NodePtr> ReachBranch(Pass& pass, const std::string& uid) {
  const BranchPtr branch = pass.world.cluster.BranchWithUid(uid);
  if (!branch || branch->deleting) {
    return Outcome(Outcome::kFailed, "BranchLost", "The Branch has been deleted.");
  }
  const std::vector<NodePtr> nodes = pass.world.nodes.Serving(uid);
  if (nodes.empty()) return Unavailable(pass, *branch);
  return std::ranges::min(nodes, {}, [](const NodePtr& node) { return node->List().memory_bytes; });
}

husk::BranchSource MakeBranchSource(const Visit& visit, const std::string& uid,
                                    const std::string& name) {
  husk::BranchSource source;
  source.set_id(uid);
  source.set_name(name);
  *source.mutable_keys() = visit.world.keys.Find(visit.object.ns);
  return source;
}

}  // namespace ramet::op
