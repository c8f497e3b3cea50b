#include "operator/sandbox/lifecycle.h"

#include <algorithm>

namespace ramet::op {
namespace {

using namespace std::chrono_literals;

constexpr Rule kSandboxRules[] = {
    // kstatus calls nothing healthy that isn't Ready, so the last two are Ready as well.
    {Reason::kRunning, Disposition::kReady},
    {Reason::kSuspended, Disposition::kReady},
    {Reason::kExpired, Disposition::kReady},

    {Reason::kForking, Disposition::kProgress},
    {Reason::kStarting, Disposition::kProgress},
    {Reason::kUpdating, Disposition::kProgress},
    {Reason::kRollingBack, Disposition::kProgress},
    {Reason::kRestarting, Disposition::kProgress},
    {Reason::kSuspending, Disposition::kProgress},
    {Reason::kResuming, Disposition::kProgress},
    {Reason::kPulling, Disposition::kProgress},
    {Reason::kCopying, Disposition::kProgress},
    {Reason::kMoving, Disposition::kProgress},
    {Reason::kRestoring, Disposition::kProgress},
    {Reason::kRetrying, Disposition::kRetry},
    {Reason::kUnchanged, Disposition::kNoChange},

    // Whatever is missing or may pass is waited for. A VM that ends for one of these reasons before
    // it has run is deleted and started again, and a capture is repeated.
    {Reason::kSourceNotFound, Disposition::kWait, 10min},
    {Reason::kSourceNotReady, Disposition::kWait,
     30min},  // It may have a large image to pull, after its own waits.
    {Reason::kSnapshotNotReady, Disposition::kWait,
     60min},  // A Branch may have much to write or pull.
    {Reason::kSourceNotRunning, Disposition::kWait, 10min},
    {Reason::kSourceStalled, Disposition::kWait, 10min},
    {Reason::kSecretNotFound, Disposition::kWait, 10min},
    {Reason::kKeyNotFound, Disposition::kWait, 10min},
    {Reason::kNoCapacity, Disposition::kWait, 10min},
    {Reason::kQuotaExceeded, Disposition::kWait, 10min},
    {Reason::kNameConflict, Disposition::kWait, 10min},
    {Reason::kForbidden, Disposition::kWait, 10min},
    {Reason::kRegistryFailed, Disposition::kWait, 10min},
    {Reason::kFreezeTimeout, Disposition::kWait, 10min},
    {Reason::kIdentityTimeout, Disposition::kWait, 10min},
    {Reason::kSaveFailed, Disposition::kWait, 10min},
    {Reason::kDiskFull, Disposition::kWait, 10min},
    {Reason::kNodeMemoryFull, Disposition::kWait, 10min},
    {Reason::kInternalError, Disposition::kWait, 10min},
    {Reason::kChildWaiting, Disposition::kWait},

    // The phase stays as it is, and whatever runs goes on running.
    {Reason::kNodeLost, Disposition::kStalled},
    {Reason::kServiceNameTaken, Disposition::kStalled},
    {Reason::kServiceForbidden, Disposition::kStalled},
    {Reason::kChangeFailed, Disposition::kStalled},
    {Reason::kScaleUpFailed, Disposition::kStalled},
    {Reason::kChildStalled, Disposition::kStalled},
    {Reason::kUninstalled, Disposition::kStalled},

    // Only the user can put these right. The VM is deleted, but for the disks of one that has run,
    // and the object stays. Three things are
    // given up in place of the Sandbox: a rollback, a group's later scale-up, and a node that can't
    // be given the snapshot.
    {Reason::kSecretInheritanceDenied, Disposition::kFinal},
    {Reason::kSourceTerminated, Disposition::kFinal},
    {Reason::kSourceIsGroup, Disposition::kFinal},
    {Reason::kSourceFailed, Disposition::kFinal},
    {Reason::kNotInGroup, Disposition::kFinal},
    {Reason::kImagePullFailed, Disposition::kFinal},
    {Reason::kForkPointLost, Disposition::kFinal},
    {Reason::kBranchLost, Disposition::kFinal},
    {Reason::kIdentityResetFailed, Disposition::kFinal},
    {Reason::kHookFailed, Disposition::kFinal},
    {Reason::kReadinessTimeout, Disposition::kFinal},
    {Reason::kStartFailed, Disposition::kFinal},
    {Reason::kGuestExited, Disposition::kFinal},
    {Reason::kVmLost, Disposition::kFinal},
    {Reason::kEndedAfterStart, Disposition::kFinal},
    {Reason::kSnapshotCorrupt, Disposition::kFinal},
    {Reason::kSnapshotIncompatible, Disposition::kFinal},
    {Reason::kInvalidRequest, Disposition::kFinal},
    {Reason::kChildInvalid, Disposition::kFinal},
    {Reason::kChildFailed, Disposition::kFinal},
    {Reason::kFirstScaleUpFailed, Disposition::kFinal},
    {Reason::kNodesWiped, Disposition::kFinal},
};

std::optional<Trigger> TriggerOf(const Verdict& verdict) {
  if (verdict.disposition == Disposition::kFinal) return Trigger::kFailed;
  if (verdict.disposition != Disposition::kReady) return std::nullopt;
  if (verdict.reason == Reason::kExpired) return Trigger::kExpired;
  return verdict.reason == Reason::kSuspended ? Trigger::kSuspended : Trigger::kRunning;
}

}  // namespace

const std::vector<Transition>& SandboxTransitions() {
  using enum Phase;
  static const std::vector<Transition> kTransitions = {
      {Trigger::kLaunched, {kPending}, kStarting},
      {Trigger::kStartAborted, {kStarting}, kPending},
      {Trigger::kRunning, {kStarting, kSuspended}, kRunning},
      {Trigger::kSuspended, {kStarting, kRunning}, kSuspended},
      {Trigger::kExpired, {kPending, kStarting, kRunning, kSuspended}, kTerminated},
      {Trigger::kFailed, {kPending, kStarting, kRunning, kSuspended}, kFailed},
      {Trigger::kRevived, {kFailed}, kStarting},
  };
  return kTransitions;
}

const Rules& SandboxRules() {
  static constexpr Rules kRules{kSandboxRules, Disposition::kFinal};
  return kRules;
}

void Advance(Trigger trigger, Status& status) {
  const Transition& transition =
      *std::ranges::find(SandboxTransitions(), trigger, &Transition::trigger);
  if (std::ranges::count(transition.from, status.phase) > 0) status.phase = transition.to;
}

void ApplyVerdict(const Verdict& verdict, int64_t generation, kube::Time now, Status& status) {
  if (const std::optional<Trigger> trigger = TriggerOf(verdict)) {
    Advance(*trigger, status);
    if (status.phase >= Phase::kTerminated) {
      status.finish_time = kube::FormatTime(now);
    } else if (status.ready_time.empty()) {
      status.ready_time = kube::FormatMicroTime(now);
    }
  }
  SetConditions(verdict,
                {.generation = generation,
                 .ended = status.phase >= Phase::kTerminated,
                 .inherited_secrets = status.fork_point && status.fork_point->holds_secrets},
                now, status);
}

}  // namespace ramet::op
