// A Sandbox that is one VM: starting it once, and reporting what its husk says of it.

#include "operator/crash.h"
#include "operator/pass.h"

namespace ramet::op {
namespace {

Outcome Invalid(const Error& error) {
  return {Outcome::kFailed, "StartFailed", Cat("It can't start: ", error.message, ".")};
}

Step<NodePtr> ChooseNode(Pass& pass) {
  const Sandbox& sandbox = pass.sandbox;
  const bool copy = sandbox.spec.source.image.empty();
  if (copy) TRY(sandbox.claims_to_be_child() ? JoinGroup(pass) : EnsureForkPoint(pass));
  // A VM that has been accepted needs its source no more.
  if (const NodePtr node = pass.world.nodes.Holding(sandbox.uid);
      node && node->FindVm(sandbox.uid)) {
    return Reach(pass, node->name());
  }
  return copy ? ReachForkPoint(pass) : Place(pass);
}

Step<> Start(Pass& pass, Node& node) {
  const Spec& spec = pass.sandbox.spec;
  husk::StartRequest request = TRY(PrepareStart(pass));
  const std::optional<ForkPoint>& fork_point = pass.status.fork_point;
  if (!fork_point) {
    const Secrets secrets = TRY(ReadSecrets(pass, RegistrySecrets(spec.image_pull_secrets)));
    const auto auth = MergeRegistryAuth(spec.image_pull_secrets, secrets);
    if (!auth) return Invalid(auth.error());
    request.mutable_image()->set_registry_auth(*auth);
  } else if (const auto& branch = spec.source.from_branch) {
    *request.mutable_branch() = MakeBranchSource(pass, fork_point->branch_uid, branch->name);
  } else {
    request.set_fork_point(fork_point->id);
  }
  if (const Result<> started = node.Start(request); !started) {
    return started.error().code == EINVAL ? Invalid(started.error()) : Outcome(started.error());
  }
  if (fork_point) CrashPoint("after-first-child");
  return {};
}

bool FoundNoRoom(const husk::Vm& vm) {
  return vm.state() == husk::Vm::ENDED && vm.failure().reason() == husk::Failure::NO_CAPACITY;
}

// Nothing ran in such a VM, so it alone can be deleted and started anew.
Outcome WaitForRoom(Pass& pass, Node& node, const Heard<husk::Vm>& vm) {
  constexpr std::chrono::seconds kBetweenAttempts{5};
  if (pass.sandbox.status.phase == Phase::kPending && Clock::now() >= vm.at + kBetweenAttempts) {
    node.Delete(vm.message.ref());
  }
  pass.status.phase = Phase::kPending;
  if (!pass.sandbox.spec.source.from_sandbox) pass.status.node_name.clear();
  const Outcome full = OutcomeOf(vm.message.failure());
  return pass.WaitFor(full.reason, full.message);
}

// Returns whether this pass gave the VM to its husk. After a crash it may be there already.
Step<bool> Launch(Pass& pass) {
  const Sandbox& sandbox = pass.sandbox;
  const NodePtr node = TRY(ChooseNode(pass));
  const bool absent = !node->FindVm(sandbox.uid);
  if (absent && node->Busy(sandbox.uid) && ReadyReason(sandbox.status) == "NoCapacity") {
    // The last attempt's Delete must not meet the next one's VM.
    pass.ComeBackIn(kRecheck);
    return Outcome(Outcome::kUnchanged);
  }
  if (absent) TRY(Start(pass, *node));
  pass.status.phase = Phase::kStarting;
  pass.status.node_name = node->name();
  pass.status.holds_secrets |= HoldsSecrets(sandbox);
  return absent;
}

// After an edit, only these two reasons say that the observed generation's rules are in force.
bool NetworkMayBeStale(const Sandbox& sandbox) {
  const std::string_view reason = ReadyReason(sandbox.status);
  if (sandbox.generation == 1) return false;
  return sandbox.status.observed_generation != sandbox.generation ||
         (reason != "Starting" && reason != "Running");
}

}  // namespace

Step<husk::StartRequest> PrepareStart(Pass& pass) {
  const Secrets secrets = TRY(ReadSecrets(pass, GuestSecrets(pass.sandbox.spec)));
  Result<husk::StartRequest> request = MakeStartRequest(pass.sandbox, secrets);
  if (!request) return Invalid(request.error());
  return *std::move(request);
}

Outcome ReconcileVm(Pass& pass) {
  const Sandbox& sandbox = pass.sandbox;
  Status& status = pass.status;
  const bool just_started = status.phase == Phase::kPending && TRY(Launch(pass));

  const NodePtr node = TRY(Reach(pass, status.node_name));
  const auto heard = node->FindVm(sandbox.uid);
  if (!heard) {
    return {Outcome::kFailed, "VMLost",
            Cat("Node ", node->name(), " no longer has the VM, as after a reboot. Its memory and ",
                "disks are gone; delete this Sandbox and apply it again to start afresh.")};
  }
  const husk::Vm& vm = heard->message;
  if (FoundNoRoom(vm) && status.ready_time.empty()) return WaitForRoom(pass, *node, *heard);
  RecordVm(vm, status);
  if (vm.state() == husk::Vm::ENDED) return OutcomeOf(vm.failure(), sandbox.spec.source.image);

  if (node->Busy(sandbox.uid) && sandbox.is_up()) {
    pass.ComeBackIn(kRecheck);
    return Outcome::kUnchanged;
  }
  if (!just_started && NetworkMayBeStale(sandbox)) {
    TRY(node->SetEgress(MakeEgressRequest(sandbox)).In("apply the network rules"));
  }
  const Result<std::string> secret =
      pass.world.tokens.Ensure(sandbox, Sandbox::kKind).In("make its token");
  if (!secret && kube::IsForbidden(secret.error()) && !sandbox.is_up()) {
    return pass.WaitFor("Forbidden", Cat(secret.error().message, "."));
  }
  status.token_secret_name = TRY(secret);

  if (vm.state() == husk::Vm::STARTING) {
    // This status is what stops a lost VM from being started again. A child can do without it,
    // since a husk that has forgotten a VM has no fork points either, unless it has a Branch.
    const bool quiet = sandbox.claims_to_be_child() && sandbox.spec.source.from_sandbox;
    return {quiet ? Outcome::kQuietProgress : Outcome::kProgress, "Starting",
            status.fork_point ? "Restoring the snapshot and resetting its identity."
                              : Cat("Starting from image ", sandbox.spec.source.image, ".")};
  }
  return Tend(pass, *node, *heard);
}

}  // namespace ramet::op
