#include "operator/reconcile/outcome.h"

namespace ramet::op {

Outcome OutcomeOf(const husk::Failure& failure, std::string_view image) {
  const auto failed = [&](Reason reason, std::string_view what, std::string_view advice) {
    return Outcome(reason, Cat(what, ": ", failure.message(), ". ", advice));
  };
  switch (failure.reason()) {
    case husk::Failure::IMAGE_PULL_FAILED:
      return failed(Reason::kImagePullFailed, Cat("Image ", image, " could not be pulled"),
                    "Check its name and imagePullSecrets.");
    case husk::Failure::NO_CAPACITY:
      return failed(Reason::kNoCapacity, "The node has no room", "Delete other sandboxes.");
    case husk::Failure::SOURCE_NOT_RUNNING:
      return failed(Reason::kSourceNotRunning, "The source isn't running", "Check its conditions.");
    case husk::Failure::FREEZE_TIMEOUT:
      return failed(Reason::kFreezeTimeout, "The source's workload didn't freeze in time",
                    "Nothing was captured, and it runs on.");
    case husk::Failure::FORK_POINT_LOST:
      return failed(Reason::kForkPointLost, "The fork point is gone",
                    "It is never taken twice; make a new fork.");
    case husk::Failure::IDENTITY_RESET_FAILED:
      return failed(Reason::kIdentityResetFailed, "The guest didn't confirm its new identity",
                    "Fix the step, or set identity: best-effort if it isn't the reseed.");
    case husk::Failure::IDENTITY_TIMEOUT:
      return failed(Reason::kIdentityTimeout, "The guest didn't confirm its new identity in time",
                    "It was ended, and another is made from the same instant.");
    case husk::Failure::HOOK_FAILED:
      return failed(Reason::kHookFailed, "A hook failed",
                    "Try it in the source with kubectl ramet exec.");
    case husk::Failure::READINESS_TIMEOUT:
      return failed(Reason::kReadinessTimeout, "The hooks and the probe didn't pass in time",
                    "Fix them, or raise readiness.timeoutSeconds.");
    case husk::Failure::START_FAILED:
      return failed(Reason::kStartFailed, "The guest couldn't be set up",
                    "Check command, secretFiles and volumes.");
    case husk::Failure::GUEST_EXITED:
      return failed(Reason::kGuestExited, "The VM has stopped", "Its memory is gone.");
    case husk::Failure::SAVE_FAILED:
      return failed(Reason::kSaveFailed, "The snapshot could not be written",
                    "The source is unharmed.");
    case husk::Failure::DISK_FULL:
      return failed(Reason::kDiskFull, "The node's disk is full",
                    "Prune Branches, or enlarge the disk.");
    case husk::Failure::SNAPSHOT_CORRUPT:
      return failed(Reason::kSnapshotCorrupt, "The snapshot is damaged", "Use another copy of it.");
    case husk::Failure::SNAPSHOT_INCOMPATIBLE:
      return failed(Reason::kSnapshotIncompatible, "The snapshot can't be loaded here",
                    "Nothing ran.");
    case husk::Failure::KEY_NOT_FOUND:
      return failed(Reason::kKeyNotFound, "The snapshot is encrypted",
                    "Copy the Secret ramet-snapshot-key here from the namespace that saved it, "
                    "with its label and under any other name.");
    case husk::Failure::BRANCH_LOST:
      return failed(Reason::kBranchLost, "The Branch is gone", "Check its conditions.");
    case husk::Failure::REGISTRY_FAILED:
      return failed(Reason::kRegistryFailed, "The registry failed",
                    "Check the registry, the reference and the Secrets that open it.");
    default:
      return failed(Reason::kInternalError, "The node failed", "See its husk's log.");
  }
}

Outcome TooOldTo(std::string_view verb) {
  return {Reason::kGuestTooOld, Cat("Its guest was booted by release 0.1.0, and can't ", verb,
                                    ". Start a new Sandbox from its image.")};
}

bool IsNodeFault(Reason reason) {
  using enum Reason;
  return reason == kNoCapacity || reason == kDiskFull || reason == kSaveFailed ||
         reason == kIdentityTimeout || reason == kInternalError;
}

}  // namespace ramet::op
