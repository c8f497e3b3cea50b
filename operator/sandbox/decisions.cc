#include "operator/sandbox/decisions.h"

#include "lib/base/retry.h"
#include "lib/control/shape.h"
#include "operator/sandbox/lifecycle.h"

namespace ramet::op {
namespace {

// Between the end of a start that failed and the next attempt: a quarter of the time that this has
// been going on, within these bounds. That backs off with no count of attempts to store.
constexpr Clock::duration kShortestRestartDelay = std::chrono::seconds(5);
constexpr Clock::duration kLongestRestartDelay = std::chrono::minutes(1);
// From the start of one attempt at booting again to that of the next.
constexpr Backoff kRebootBackoff{std::chrono::seconds(10), std::chrono::minutes(5)};
// How often to look at a VM that is busy, in case the end of a clean-up goes unreported.
constexpr std::chrono::seconds kBusyPollInterval{2};
// On one node. The other VMs run on meanwhile.

// For a VM that has ended and keeps its disks. A restart that met a passing trouble is owed another
// attempt, whatever the policy.
VmDecision DecideStopped(const VmObservation& seen, Outcome failure) {
  const husk::Vm& vm = seen.observed->vm;
  if (seen.busy) return {VmAction::kReport, Reason::kUnchanged, kBusyPollInterval};
  if (WantsRestart(seen.sandbox, seen.status)) return {VmAction::kRestart};
  const bool has_policy = vm.restart_policy() > agent::NEVER && husk::IsWholeMachine(vm.shape());
  if (!has_policy && !(vm.has_reboots() && IsNodeFault(failure.reason))) {
    if (SandboxRules().For(failure.reason).disposition != Disposition::kFinal)
      failure.reason = Reason::kEndedAfterStart;
    failure.message += " Its disk is kept, to restart it or to make a Branch.";
    return {VmAction::kReport, std::move(failure)};
  }
  const kube::Time last{std::chrono::nanoseconds(vm.reboots().at_unix_ns())};
  const Clock::duration delay = kRebootBackoff.Delay(static_cast<int>(vm.reboots().streak()));
  // If the clock has been set back, the last attempt seems still to come.
  const Clock::duration left =
      last > seen.wall_time + delay ? Clock::duration() : last + delay - seen.wall_time;
  if (left <= Clock::duration::zero()) return {VmAction::kRestart};
  return {VmAction::kReport,
          {Reason::kRestarting,
           Cat(failure.message, " It boots again at ", kube::FormatTime(last + delay), ".")},
          left};
}

VmDecision DecideEnded(const VmObservation& seen) {
  Outcome failure = OutcomeOf(seen.observed->vm.failure(), seen.sandbox.spec.source.image);
  if (seen.observed->vm.keeps_disks()) return DecideStopped(seen, std::move(failure));
  const Rule rule = SandboxRules().For(failure.reason);
  if (rule.disposition != Disposition::kWait) return {VmAction::kReport, std::move(failure)};
  if (seen.status.phase != Phase::kStarting || !seen.status.ready_time.empty()) {
    return {VmAction::kReport, {Reason::kEndedAfterStart, failure.cause()}};
  }
  const Clock::duration delay =
      std::clamp(TimeWaited(rule, failure.name, seen.wall_time, seen.status) / 4,
                 kShortestRestartDelay, kLongestRestartDelay);
  // Pending must be stored before the VM goes, or its absence would be taken for its loss.
  const bool due =
      seen.sandbox.status.phase == Phase::kPending && seen.now >= seen.observed->at + delay;
  return {due ? VmAction::kDeleteAborted : VmAction::kAbortStart, std::move(failure)};
}

// The stored phase Starting is what stops a lost VM from being started again, so it is normally
// written at once. A child can do without it while its fork point is only in memory, since a husk
// that has forgotten the VM has lost that too. A claim with no hooks has done nothing yet that
// anybody could tell from a second start. But a fence opens only after that write.
bool MayStartQuietly(const VmObservation& seen) {
  if (seen.observed->vm.fence().state() != husk::Fence::OPEN) return false;
  const Spec& spec = seen.sandbox.spec;
  if (spec.source.from_pool) return spec.hooks.empty();
  return seen.sandbox.claims_to_be_child() && spec.source.from_sandbox && !seen.fork_point_saved;
}

VmDecision DecideStarting(const VmObservation& seen) {
  if (seen.observed->vm.has_reboots())
    return {VmAction::kAwaitStart, {Reason::kRestarting, std::string(kBootingAgain)}};
  const std::string& pull = seen.observed->vm.pull_progress();
  Outcome starting(Reason::kStarting,
                   seen.status.fork_point
                       ? "Restoring the snapshot and resetting its identity."
                       : Cat("Starting from image ", seen.sandbox.spec.source.image,
                             pull.empty() ? "" : ": ", pull, "."));
  return {VmAction::kAwaitStart, std::move(starting).QuietIf(MayStartQuietly(seen))};
}

VmDecision DecideSuspended(const VmObservation& seen) {
  const husk::Vm& vm = seen.observed->vm;
  const bool idle = vm.suspended_for_idleness();
  // It has a manifest only in the course of a move, through which its phase stays Running.
  if (vm.has_manifest() && !seen.spec.suspend && !idle) {
    return {VmAction::kResume,
            {vm.departing() ? Reason::kResuming : Reason::kMoving,
             Cat("Loading it on node ", seen.status.node_name, ".")}};
  }
  const auto on_disk = [](VmAction action, Reason reason, const char* message) {
    return VmDecision{.action = action, .outcome = {reason, message}, .on_disk = true};
  };
  if (seen.spec.suspend) {
    // Suspending an idle VM again clears that mark, so that it resumes when the spec asks for that.
    return on_disk(idle ? VmAction::kSuspend : VmAction::kNone, Reason::kSuspended,
                   "It is on disk. Set suspend to false to resume it.");
  }
  const bool wanted = vm.wanted() || WantsRestart(seen.sandbox, seen.status);
  if (idle && seen.spec.idle_timeout && !wanted && !vm.departing()) {
    return on_disk(VmAction::kNone, Reason::kSuspended,
                   seen.sandbox.Annotation(kAutoResumeAnnotation) == "false"
                       ? "It was idle. E2B's connect wakes it."
                       : "It was idle. The next request wakes it.");
  }
  return on_disk(VmAction::kResume, Reason::kResuming, "Loading it from its node's disk.");
}

Outcome StallOf(const husk::Failure& stall, const std::string& node) {
  const bool disk = stall.reason() == husk::Failure::DISK_FULL;
  return {
      disk ? Reason::kDiskFull : Reason::kNodeMemoryFull,
      Cat("Node ", node, " has no ", disk ? "disk" : "memory", " for what the guest writes, so ",
          "it is held, and goes on unharmed when there is room. Delete or suspend others.")};
}

Outcome FenceOf(const husk::Fence& fence, const std::string& node) {
  if (fence.state() == husk::Fence::UNCONFIRMED)
    return {Reason::kResuming, Cat("Opening its fence on node ", node, ".")};
  return {Reason::kNodeLost,
          Cat("The husk of node ", node, " can't renew its Lease, so it has fenced the VM, which ",
              "runs but serves nothing. Check that the node reaches the API server.")};
}

VmDecision DecideRunning(const VmObservation& seen) {
  if (seen.spec.suspend)
    return {VmAction::kSuspend, {Reason::kSuspending, "Writing it to its node's disk."}};
  const husk::Vm& vm = seen.observed->vm;
  if (vm.fence().state() != husk::Fence::OPEN)
    return {VmAction::kNone, FenceOf(vm.fence(), seen.status.node_name)};
  if (WantsRestart(seen.sandbox, seen.status)) return {VmAction::kRestart};
  if (vm.has_stall()) return {VmAction::kNone, StallOf(vm.stall(), seen.status.node_name)};
  Outcome running(Reason::kRunning, Cat("It runs on node ", seen.status.node_name, "."));
  if (!vm.gate_warning().empty()) {
    running.message +=
        Cat(" WARNING: --unsafe-skip-load-gate let it load: ", vm.gate_warning(), ".");
  }
  if (!seen.spec.idle_timeout) return {VmAction::kNone, std::move(running)};
  const Deadline due =
      seen.observed->at + *seen.spec.idle_timeout - std::chrono::milliseconds(vm.idle_ms());
  if (seen.now < due) return {VmAction::kNone, std::move(running), due - seen.now};
  return {VmAction::kSuspendIfIdle, std::move(running)};
}

}  // namespace

std::string RollbackRequestOf(const Sandbox& sandbox) {
  // One more character than a valid request has, which is as many as the status can hold.
  return sandbox.rollback.substr(0, 257);
}

bool WantsRestart(const Sandbox& sandbox, const Status& status) {
  return !sandbox.restart.empty() && (!status.reboot || status.reboot->request != sandbox.restart);
}

VmDecision DecideVm(const VmObservation& seen) {
  if (seen.status.phase == Phase::kPending) return {VmAction::kLaunch};
  if (!seen.observed) {
    return {VmAction::kReport,
            {Reason::kVmLost,
             Cat("Node ", seen.status.node_name,
                 " no longer has the VM, as after a reboot. Its memory and ",
                 "disks are gone; delete this Sandbox and apply it again to start afresh.")}};
  }
  const husk::Vm::State state = seen.observed->vm.state();
  if (state == husk::Vm::ENDED) return DecideEnded(seen);
  if (seen.busy && seen.sandbox.is_up())
    return {VmAction::kReport, Reason::kUnchanged, kBusyPollInterval};
  const bool unconfirmed = seen.observed->vm.fence().state() == husk::Fence::UNCONFIRMED;
  if (state == husk::Vm::STARTING || (unconfirmed && !seen.sandbox.is_up()))
    return DecideStarting(seen);

  // A write that hands it to another node may have succeeded unseen, or may be on its way. Storing
  // another reason rules out both, and only then may it wake here.
  if (seen.observed->vm.departing() && HasReason(seen.sandbox.status, Reason::kMoving)) {
    return {VmAction::kNone,
            {seen.spec.suspend ? Reason::kSuspending : Reason::kResuming,
             "Its move has been called off."}};
  }
  const std::string request = RollbackRequestOf(seen.sandbox);
  const auto& answer = seen.status.rollback;
  if (!request.empty() && (!answer || answer->request != request)) return {VmAction::kRollBack};
  return state == husk::Vm::SUSPENDED ? DecideSuspended(seen) : DecideRunning(seen);
}

std::optional<kube::Time> NextCheckpointTime(const VmObservation& seen) {
  const CheckpointStatus latest = seen.status.checkpoint.value_or(CheckpointStatus{});
  const Result<kube::Time> instant = kube::ParseTime(latest.time);
  const Result<kube::Time> saved = kube::ParseTime(latest.saved_time);
  const auto& rollback = seen.status.rollback;
  // A time that is still to come means that the clock has been set back.
  const bool rolled_back = rollback && !rollback->failure && rollback->time > latest.time &&
                           rollback->time <= kube::FormatMicroTime(seen.wall_time);
  if (!instant || !saved || *saved > seen.wall_time + std::chrono::minutes(1) || rolled_back)
    return seen.wall_time;
  const husk::Vm& vm = seen.observed->vm;
  const kube::Time suspended{std::chrono::nanoseconds(vm.suspended_at_unix_ns())};
  if (vm.state() == husk::Vm::SUSPENDED && vm.suspended_at_unix_ns() > 0 && suspended < *instant)
    return std::nullopt;
  return EndOf(latest.saved_time, seen.spec.checkpoint.value_or(CheckpointPolicy{}).interval);
}

MoveDecision DecideMove(const MoveObservation& seen) {
  const husk::Vm& vm = seen.vm;
  const auto moving = [](MoveAction action, const auto&... parts) {
    return MoveDecision{action, {Reason::kMoving, Cat(parts..., ".")}};
  };
  if (const auto& peer = seen.peer) {
    if (peer->busy) return moving(MoveAction::kAwaitPeer, "Copying it to node ", peer->name);
    const husk::Vm& copy = peer->copy->vm;
    if (vm.departing() && !copy.departing() && copy.manifest().digest() == vm.manifest().digest()) {
      const bool may_go = seen.announced && !seen.unrecorded_capture;
      return moving(may_go ? MoveAction::kHandOver : MoveAction::kAwaitPeer, "It has reached node ",
                    peer->name);
    }
    return {MoveAction::kDeleteStaleCopy};
  }
  if (seen.target.empty()) return {MoveAction::kNoTarget};
  if (vm.departing()) return moving(MoveAction::kFetch, "Copying it to node ", seen.target);
  if (vm.state() != husk::Vm::SUSPENDED && seen.in_flight >= seen.most_in_flight)
    return {MoveAction::kAwaitTurn};
  return moving(MoveAction::kDepart, "Node ", seen.node,
                seen.draining ? " is being drained" : " has no room for it");
}

ExpiryDecision DecideExpiry(const Sandbox& sandbox, const Sandbox* group, kube::Time now) {
  const std::optional<kube::Time> due = EndOf(sandbox.status.ready_time, sandbox.spec.ttl);
  if (due && now >= *due) {
    return {Outcome(Reason::kExpired,
                    Cat("Its ttl of ", sandbox.spec.ttl, " has passed, and it has ended."))};
  }
  if (sandbox.claims_to_be_child() && group != nullptr &&
      group->status.phase == Phase::kTerminated) {
    return {Outcome(Reason::kExpired,
                    Cat("The ttl of group ", group->name, " has passed, and it has ended."))};
  }
  return {.due = due};
}

}  // namespace ramet::op
