// Pods that only sleep. Kubernetes and its autoscalers see nothing but pods, so these stand for
// guests.
#pragma once

#include "lib/kube/object.h"

namespace ramet::op {

struct IdleImage {
  // It must have `sleep`, and a numeric user that isn't root.
  std::string name;
  std::vector<std::string> pull_secrets;
};

// The manifest of a pod that ignores SIGTERM. It belongs to `lease`, since kubectl drains a pod
// that has no controller only with --force.
kube::Json MakeIdlePod(const char* component, const IdleImage& image, const kube::Object& lease);

// What a cache keeps of one.
struct IdlePod : kube::Object {
  explicit IdlePod(const kube::Json& json);

  // Empty until it is scheduled.
  std::string node;
  uint64_t requested_bytes = 0;
  bool evicted = false;
  bool ended = false;
  // When its grace period is over.
  kube::Time deadline;
};

}  // namespace ramet::op
