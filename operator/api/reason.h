// Why an object is in the state that it is in. docs/conditions.md says what each reason means to
// a user, and each kind's lifecycle.cc what follows from it.
#pragma once

#include <string_view>

#include "operator/api/common_status.h"

namespace ramet::op {

// Where one name covers cases that are treated differently, each case has a value of its own.
enum class Reason {
  // Ready.
  kRunning,
  kSuspended,
  kExpired,
  kSaved,
  kServing,

  // Work is under way.
  kForking,
  kStarting,
  kUpdating,
  kRollingBack,
  kRestarting,
  kSuspending,
  kResuming,
  kCopying,
  kMoving,
  kRestoring,
  kSaving,
  kPulling,
  kPublishing,
  kBuilding,
  kFilling,
  kRetrying,
  kUnchanged,  // Nothing new is known, so the conditions stay as they are.

  // Something that it needs is missing.
  kSourceNotFound,
  kSourceNotReady,
  kSourceNotRunning,  // Shown as SourceNotReady. The husk found no running VM to capture.
  kSnapshotNotReady,  // Shown as SourceNotReady. The source is a Branch or a pool.
  kSecretNotFound,
  kKeyNotFound,  // Shown as SecretNotFound. The key of an encrypted snapshot.
  kNoCapacity,
  kQuotaExceeded,
  kNameConflict,
  kForbidden,
  kAwaitingUpload,
  kNodeLost,
  kServiceNameTaken,  // Shown as NameConflict.
  kServiceForbidden,  // Shown as Forbidden.
  kUninstalled,
  kRestartRequired,  // Only of the condition ResizePending.

  // A node or a registry is in trouble.
  kRegistryFailed,
  kFreezeTimeout,
  kIdentityTimeout,  // Shown as IdentityResetFailed. The guest didn't answer.
  kSaveFailed,
  kDiskFull,
  kNodeMemoryFull,
  kInternalError,

  // Something has failed.
  kSecretInheritanceDenied,
  kSourceTerminated,
  kSourceIsGroup,
  kNotInGroup,
  kChildInvalid,  // Shown as Forbidden. A schema or a webhook has refused a group's child.
  kImagePullFailed,
  kForkPointLost,
  kBranchLost,
  kIdentityResetFailed,
  kHookFailed,
  kReadinessTimeout,
  kStartFailed,
  kGuestExited,
  kVmLost,
  kSnapshotCorrupt,
  kSnapshotIncompatible,
  kInvalidRequest,
  kGuestTooOld,
  kBuildFailed,
  kNodesWiped,  // Shown as Uninstalled.

  // These have no name of their own. Each shows the reason of what it comes from.
  kSourceStalled,       // The Branch that it starts from is Stalled, and may recover.
  kSourceFailed,        // That Branch has failed or is damaged.
  kSaveAbandoned,       // A Branch can't be finished, since its instant or its upload is gone.
  kChangeFailed,        // A suspension, a resumption or a failover failed, and is tried again.
  kEndedAfterStart,     // A VM that has run ended for a reason that a new one would wait out.
  kChildWaiting,        // A child that a group is adding waits for something.
  kChildFailed,         // A child that a group is adding has failed.
  kChildStalled,        // A child is Stalled, or has failed since it was Ready.
  kFirstScaleUpFailed,  // A group's first children couldn't all start.
  kScaleUpFailed,       // Later ones couldn't, and the earlier children run on.
  kBuilderWaiting,      // A builder, or its Branch, waits for something.
};

// The condition that says why a sandbox has less than its spec asks for.
inline constexpr const char* kResizePending = "ResizePending";

// As a condition shows it. Empty for those that have no name of their own.
std::string_view NameOf(Reason reason);

// Whether the Ready condition shows this reason's name.
inline bool HasReason(const CommonStatus& status, Reason reason) {
  return ReadyReason(status) == NameOf(reason);
}

}  // namespace ramet::op
