// The Sandbox kind as plain values. crds/sandboxes.yaml describes and validates every field.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "lib/base/time.h"
#include "lib/kube/client.h"
#include "lib/kube/object.h"
#include "operator/api/sandbox_spec.h"
#include "operator/api/sandbox_status.h"

namespace ramet::op {

inline constexpr kube::Resource kSandboxes{"ramet.dev/v1", "sandboxes"};

struct Sandbox : kube::Object {
  static constexpr const char* kKind = "Sandbox";

  explicit Sandbox(const kube::Json& json);

  bool is_group() const { return spec.replicas.has_value(); }
  // It has the index label. Anyone can write that, so it only stops the Sandbox from capturing a
  // fork point of its own; whether it is a child is for IsChildOf to say.
  bool claims_to_be_child() const { return !is_group() && index.has_value(); }
  // It has started and not ended.
  bool is_up() const {
    return status.phase == Phase::kRunning || status.phase == Phase::kSuspended;
  }
  bool finished() const { return status.phase >= Phase::kTerminated; }
  bool failed_with_disk() const { return status.phase == Phase::kFailed && status.keeps_disk; }

  Spec spec;
  Status status;
  // From kIndexLabel.
  std::optional<int64_t> index;
  // From kGroupNetworkAnnotation: what its group last gave it, which a user may have changed since.
  std::optional<Network> group_network;
  // From kRollbackAnnotation: a Branch's name, a slash and a token.
  std::string rollback;
  // From kRestartAnnotation.
  std::string restart;
  // When this version of the object reached the operator.
  Clock::time_point received = Clock::now();
};

using SandboxPtr = std::shared_ptr<const Sandbox>;

kube::Json Encode(const Spec& spec);
kube::Json Encode(const Status& status);
kube::Json Encode(const Network& network);

}  // namespace ramet::op
