#include "operator/api/reason.h"

#include <algorithm>
#include <utility>

namespace ramet::op {
namespace {

using enum Reason;

constexpr std::pair<Reason, std::string_view> kNames[] = {
    {kRunning, "Running"},
    {kSuspended, "Suspended"},
    {kExpired, "Expired"},
    {kSaved, "Saved"},
    {kServing, "Serving"},
    {kForking, "Forking"},
    {kStarting, "Starting"},
    {kUpdating, "Updating"},
    {kRollingBack, "RollingBack"},
    {kRestarting, "Restarting"},
    {kRestartRequired, "RestartRequired"},
    {kGuestTooOld, "GuestTooOld"},
    {kSuspending, "Suspending"},
    {kResuming, "Resuming"},
    {kCopying, "Copying"},
    {kMoving, "Moving"},
    {kRestoring, "Restoring"},
    {kSaving, "Saving"},
    {kPulling, "Pulling"},
    {kPublishing, "Publishing"},
    {kBuilding, "Building"},
    {kFilling, "Filling"},
    {kRetrying, "Retrying"},
    {kSourceNotFound, "SourceNotFound"},
    {kSourceNotReady, "SourceNotReady"},
    {kSourceNotRunning, "SourceNotReady"},
    {kSnapshotNotReady, "SourceNotReady"},
    {kSecretNotFound, "SecretNotFound"},
    {kNoCapacity, "NoCapacity"},
    {kQuotaExceeded, "QuotaExceeded"},
    {kNameConflict, "NameConflict"},
    {kForbidden, "Forbidden"},
    {kRegistryFailed, "RegistryFailed"},
    {kAwaitingUpload, "AwaitingUpload"},
    {kNodeLost, "NodeLost"},
    {kServiceNameTaken, "NameConflict"},
    {kServiceForbidden, "Forbidden"},
    {kUninstalled, "Uninstalled"},
    {kSecretInheritanceDenied, "SecretInheritanceDenied"},
    {kSourceTerminated, "SourceTerminated"},
    {kSourceIsGroup, "SourceIsGroup"},
    {kNotInGroup, "NotInGroup"},
    {kChildInvalid, "Forbidden"},
    {kImagePullFailed, "ImagePullFailed"},
    {kFreezeTimeout, "FreezeTimeout"},
    {kForkPointLost, "ForkPointLost"},
    {kBranchLost, "BranchLost"},
    {kIdentityResetFailed, "IdentityResetFailed"},
    {kIdentityTimeout, "IdentityResetFailed"},
    {kHookFailed, "HookFailed"},
    {kReadinessTimeout, "ReadinessTimeout"},
    {kStartFailed, "StartFailed"},
    {kGuestExited, "GuestExited"},
    {kVmLost, "VMLost"},
    {kSaveFailed, "SaveFailed"},
    {kDiskFull, "DiskFull"},
    {kNodeMemoryFull, "NodeMemoryFull"},
    {kSnapshotCorrupt, "SnapshotCorrupt"},
    {kSnapshotIncompatible, "SnapshotIncompatible"},
    {kKeyNotFound, "SecretNotFound"},
    {kInvalidRequest, "InvalidRequest"},
    {kBuildFailed, "BuildFailed"},
    {kNodesWiped, "Uninstalled"},
    {kInternalError, "InternalError"},
};

}  // namespace

std::string_view NameOf(Reason reason) {
  const auto* found =
      std::ranges::find(kNames, reason, &std::pair<Reason, std::string_view>::first);
  return found == std::end(kNames) ? "" : found->second;
}

}  // namespace ramet::op
