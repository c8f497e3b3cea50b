// The secret gate, and taking a fork point exactly once.
//
// A husk captures at most once for a UID and lists what it has captured, so a pass that follows a
// crash finds the fork point whether or not a status records it, and whatever became of the source.

#include "operator/children.h"
#include "operator/crash.h"
#include "operator/pass.h"

namespace ramet::op {
namespace {

// A source may have a large image to pull, after waits of its own.
constexpr std::chrono::minutes kSourcePatience{30};

// A source's secrets are all given to it when it starts, and are in its status by the time it is
// Running. So what holds for that UID now still holds when the husk captures it.
Step<> CheckGate(const Spec& fork, const Sandbox& source) {
  if (!HoldsSecrets(source) || fork.secret_inheritance == "inherit") return {};
  return Outcome(Outcome::kRejected, "SecretInheritanceDenied",
                 Cat("Sandbox ", source.name, " holds secrets, which a fork would copy. To allow ",
                     "that, delete this Sandbox and apply it with secretInheritance: inherit."));
}

Step<SandboxPtr> FindSource(Pass& pass) {
  const Spec& spec = pass.sandbox.spec;
  const std::string name = spec.source.from_sandbox.value_or(Named{}).name;
  SandboxPtr source = pass.world.cluster.Get(pass.sandbox.ns, name);
  if (!source || source->deleting) {
    return pass.WaitFor("SourceNotFound", Cat("There is no Sandbox ", name,
                                              " to fork in namespace ", pass.sandbox.ns, "."));
  }
  if (source->is_group()) {
    return Outcome(Outcome::kFailed, "SourceIsGroup",
                   Cat("Sandbox ", name, " is a group. Fork one of its children."));
  }
  TRY(CheckGate(spec, *source));
  const Status& status = source->status;
  if (source->finished()) {
    // Its node may yet list a fork point that was taken before the source ended.
    if (!status.node_name.empty()) {
      const auto node = Reach(pass, status.node_name);
      if (!node && node.error().kind == Outcome::kUnchanged) return node.error();
    }
    return Outcome(Outcome::kFailed, "SourceTerminated",
                   Cat("Sandbox ", name, " has ended (", ReadyReason(status),
                       "). Only a running Sandbox can be forked."));
  }
  // The fork inherits the network rules that the source has, which must be those that it asks for.
  if (!IsUsable(status) || status.observed_generation != source->generation) {
    return pass.WaitFor("SourceNotReady", Cat("Sandbox ", name, " isn't Ready yet."),
                        kSourcePatience);
  }
  return source;
}

// Passes if it is time for an attempt.
Step<> CheckLastCapture(Pass& pass, const Node& node) {
  const auto last = node.FindCaptureFailure(pass.sandbox.uid);
  if (!last) return {};
  const bool recent = Clock::now() < last->at + kRecheck;
  if (!last->message) return recent ? Step<>(last->message.error()) : Step<>();

  const husk::Failure::Reason reason = last->message->reason();
  const Outcome failed = OutcomeOf(*last->message, pass.sandbox.spec);
  if (reason != husk::Failure::SOURCE_NOT_RUNNING && reason != husk::Failure::NO_CAPACITY) {
    return failed;
  }
  return recent ? Step<>(pass.WaitFor(failed.reason, failed.message)) : Step<>();
}

// Whatever can be known to stop the fork is checked before the source is paused for it.
Outcome Capture(Pass& pass) {
  const Sandbox& sandbox = pass.sandbox;
  const SandboxPtr source = TRY(FindSource(pass));
  const NodePtr node = TRY(Reach(pass, source->status.node_name));
  if (!node->Busy(sandbox.uid)) {
    if (node->FindForkPoint(sandbox.uid)) {
      // It has arrived during this pass, and so has brought on another.
      return Outcome::kUnchanged;
    }
    TRY(CheckLastCapture(pass, *node));
    TRY(ReadSecrets(pass));
    TRY(CheckChildNames(pass, sandbox.spec.replicas.value_or(0)));
    husk::CaptureRequest request;
    *request.mutable_ref() = RefOf(sandbox);
    request.set_source(source->uid);
    request.set_holds_secrets(HoldsSecrets(*source));
    CrashPoint("before-capture");
    node->Capture(request);
  }
  return {Outcome::kQuietProgress, "Forking", Cat("Capturing Sandbox ", source->name, ".")};
}

}  // namespace

Step<> EnsureForkPoint(Pass& pass) {
  if (pass.status.fork_snapshot_taken) return {};
  const NodePtr node = pass.world.nodes.Holding(pass.sandbox.uid);
  const auto fork_point = node ? node->FindForkPoint(pass.sandbox.uid) : std::nullopt;
  if (!fork_point) return Capture(pass);

  CrashPoint("after-capture");
  pass.status.node_name = node->name();
  if (fork_point->has_failure()) {
    pass.status.fork_snapshot_taken =
        fork_point->failure().reason() == husk::Failure::FORK_POINT_LOST;
    return OutcomeOf(fork_point->failure(), pass.sandbox.spec);
  }
  RecordForkPoint(*fork_point, pass.status);
  return {};
}

Step<NodePtr> ReachForkPoint(Pass& pass) {
  const ForkPoint recorded = pass.status.fork_point.value_or(ForkPoint{});
  const auto lost = [](std::string_view cause) {
    return Outcome(Outcome::kFailed, "ForkPointLost",
                   Cat(cause, " It is never taken twice; make a new fork."));
  };
  if (recorded.released) return lost("The fork point was freed after forkPointRetention.");
  NodePtr node = TRY(Reach(pass, pass.status.node_name));
  const auto held = node->FindForkPoint(recorded.id);
  if (!held) return lost(Cat("Node ", node->name(), " no longer has the fork point."));
  if (held->has_failure()) return OutcomeOf(held->failure(), pass.sandbox.spec);
  return node;
}

Step<> JoinGroup(Pass& pass) {
  const Sandbox& child = pass.sandbox;
  const SandboxPtr group = pass.world.cluster.Get(child.ns, child.owner_name);
  if (!group || !Admits(*group, child)) {
    return Outcome(Outcome::kFailed, "NotInGroup",
                   Cat("It has the label ", kIndexLabel, ", but no group is adding it. Scale a ",
                       "group to add a child, or leave out the label to make a fork of its own."));
  }
  const Status& from = group->status;
  // The group is about to delete it or detach it.
  if (group->deleting || (from.scale_up && from.scale_up->failure)) {
    return Outcome(Outcome::kUnchanged);
  }
  pass.status.node_name = from.node_name;
  pass.status.fork_snapshot_taken = true;
  pass.status.fork_point = from.fork_point;
  pass.status.holds_secrets |= from.holds_secrets;
  return {};
}

}  // namespace ramet::op
