// The labels, annotations, finalizer and references that Ramet puts on objects.
#pragma once

#include <map>
#include <string>

#include "lib/kube/object.h"

namespace ramet::op {

inline constexpr const char* kFinalizer = "ramet.dev/node";
inline constexpr const char* kGroupLabel = "ramet.dev/group";
inline constexpr const char* kForkedFromLabel = "ramet.dev/forked-from";
inline constexpr const char* kBranchLabel = "ramet.dev/branch";
inline constexpr const char* kCheckpointLabel = "ramet.dev/checkpoint-of";
inline constexpr const char* kKeepLabel = "ramet.dev/keep";
// On what E2B's API has made.
inline constexpr const char* kManagedLabel = "ramet.dev/e2b";
// On the Sandboxes of `kubectl ramet doctor --self-test`.
inline constexpr const char* kSelfTestLabel = "ramet.dev/self-test";
inline constexpr const char* kIndexLabel = "ramet.dev/index";
inline constexpr const char* kGroupNetworkAnnotation = "ramet.dev/group-network";
inline constexpr const char* kRollbackAnnotation = "ramet.dev/rollback";
inline constexpr const char* kRestartAnnotation = "ramet.dev/restart";
// A time from its creation, whatever has become of it.
inline constexpr const char* kDeleteAfterAnnotation = "ramet.dev/delete-after";
inline constexpr const char* kPublicPortsAnnotation = "ramet.dev/public-ports";
// If "false", no request at the gateway wakes an idle sandbox, except E2B's `connect`.
inline constexpr const char* kAutoResumeAnnotation = "ramet.dev/auto-resume";
inline constexpr const char* kComponentLabel = "ramet.dev/component";

using Labels = std::map<std::string, std::string>;

// A reference to an object in the same namespace.
struct Named {
  std::string name;
  bool operator==(const Named&) const = default;
};

// An entry of ownerReferences that makes `owner` the controller.
kube::Json OwnerReference(const kube::Object& owner, const char* kind);

}  // namespace ramet::op
