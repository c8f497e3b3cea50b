// A Sandbox that is one VM: starting it once, and reporting what its husk says of it.

#include "operator/crash.h"
#include "operator/pass.h"

namespace ramet::op {
namespace {

// A refusal, by a quota or a policy, is waited out like a missing object.
Outcome RefusedOrRetry(Pass& pass, const Error& error) {
  if (!kube::IsForbidden(error) || pass.status.phase == Phase::kRunning) return error;
  return pass.WaitFor("Forbidden", Cat(error.message, "."));
}

Step<NodePtr> ChooseNode(Pass& pass) {
  const Sandbox& sandbox = pass.sandbox;
  if (sandbox.spec.source.from_sandbox) {
    TRY(sandbox.claims_to_be_child() ? JoinGroup(pass) : EnsureForkPoint(pass));
    // A VM that has been accepted needs its fork point no more.
    const NodePtr node = TRY(Reach(pass, pass.status.node_name));
    return node->FindVm(sandbox.uid) ? Step<NodePtr>(node) : ReachForkPoint(pass);
  }
  if (const NodePtr node = pass.world.nodes.Holding(sandbox.uid)) return Reach(pass, node->name());
  if (NodePtr node = pass.world.nodes.Place()) return node;
  return pass.WaitFor("NoCapacity", "No node has a husk that answers. Check that ramet-husk runs.");
}

Step<> Start(Pass& pass, Node& node) {
  const Sandbox& sandbox = pass.sandbox;
  const Secrets secrets = TRY(ReadSecrets(pass));
  const auto invalid = [](const Error& error) {
    return Outcome(Outcome::kFailed, "StartFailed", Cat("It can't start: ", error.message, "."));
  };
  Result<husk::StartRequest> request = MakeStartRequest(sandbox, secrets);
  if (!request) return invalid(request.error());
  if (pass.status.fork_point) {
    request->set_fork_point(pass.status.fork_point->id);
  } else {
    const auto auth = MergeRegistryAuth(sandbox.spec.image_pull_secrets, secrets);
    if (!auth) return invalid(auth.error());
    request->mutable_image()->set_registry_auth(*auth);
  }
  if (const Result<> started = node.Start(*request); !started) {
    return started.error().code == EINVAL ? invalid(started.error()) : Outcome(started.error());
  }
  if (pass.status.fork_point) CrashPoint("after-first-child");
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
  if (!pass.status.fork_point) pass.status.node_name.clear();
  const Outcome full = OutcomeOf(vm.message.failure(), pass.sandbox.spec);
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

Step<Secrets> ReadSecrets(Pass& pass) {
  const Sandbox& sandbox = pass.sandbox;
  std::vector<SecretKey> keys = GuestSecrets(sandbox.spec);
  for (const auto& [name] : sandbox.spec.image_pull_secrets)
    keys.push_back({name, kDockerConfigKey});

  Secrets secrets;
  for (const auto& [name, key] : keys) {
    if (!secrets.contains(name)) {
      Result<SecretData> data = pass.world.cluster.ReadSecret(sandbox.ns, name);
      if (!data && kube::IsNotFound(data.error())) {
        return pass.WaitFor("SecretNotFound",
                            Cat("There is no Secret ", name, " in namespace ", sandbox.ns, "."));
      }
      if (!data) return RefusedOrRetry(pass, data.error());
      secrets[name] = *std::move(data);
    }
    if (!secrets[name].contains(key)) {
      return pass.WaitFor("SecretNotFound", Cat("Secret ", name, " has no key ", key, "."));
    }
  }
  return secrets;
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
  if (vm.state() == husk::Vm::ENDED) return OutcomeOf(vm.failure(), sandbox.spec);

  if (!just_started && NetworkMayBeStale(sandbox)) {
    TRY(node->SetEgress(MakeEgressRequest(sandbox)).In("apply the network rules"));
  }
  const Result<std::string> secret = pass.world.tokens.Ensure(sandbox).In("make its token");
  if (!secret) return RefusedOrRetry(pass, secret.error());
  status.token_secret_name = *secret;

  if (vm.state() == husk::Vm::STARTING) {
    // This status is what stops a lost VM from being started again. A child can do without it,
    // since a husk that has forgotten a VM has no fork points either.
    return {sandbox.claims_to_be_child() ? Outcome::kQuietProgress : Outcome::kProgress, "Starting",
            status.fork_point ? "Restoring the fork point and resetting its identity."
                              : Cat("Starting from image ", sandbox.spec.source.image, ".")};
  }
  return {Outcome::kReady, "Running", Cat("It runs on node ", node->name(), ".")};
}

}  // namespace ramet::op
