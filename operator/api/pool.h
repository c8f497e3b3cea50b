// The SandboxPool kind as plain values. crds/sandboxpools.yaml describes and validates every field.
#pragma once

#include "operator/api/sandbox.h"

namespace ramet::op {

inline constexpr kube::Resource kPools{"ramet.dev/v1", "sandboxpools"};
inline constexpr const char* kPoolLabel = "ramet.dev/pool";

struct PoolStatus : CommonStatus {
  int64_t replicas = 0;
  int64_t ready_replicas = 0;
  // The name of the Branch that claims start from now, and its digest.
  std::string branch;
  std::string template_digest;
  std::vector<std::string> nodes;
  std::string selector;
  bool operator==(const PoolStatus&) const = default;
};

struct Pool : kube::Object {
  static constexpr const char* kKind = "SandboxPool";

  explicit Pool(const kube::Json& json);

  int64_t replicas = 0;
  // spec.template, as the Sandbox that builds it: its init steps are that one's hooks.
  Spec builder;
  PoolStatus status;
};

using PoolPtr = std::shared_ptr<const Pool>;

kube::Json Encode(const PoolStatus& status);

// The name of the Sandbox that builds the pool's template, and of the Branch that saves it. It has
// a hash of spec.template and of `built`, the Branch of any build that it names, so a change to
// either makes another.
std::string TemplateName(const Pool& pool, const std::string& built = "");

}  // namespace ramet::op
