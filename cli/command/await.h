// Watching an object until it reaches some state.
#pragma once

#include <functional>

#include "cli/client/cluster.h"
#include "lib/base/time.h"

namespace ramet::cli {

// Whether its status has observed its latest generation, and is Ready or Stalled.
bool IsSettled(const kube::Json& object);
bool IsReady(const kube::Json& object);

// Shows its progress on standard error unless `silent`, and returns it as it is once `done` holds.
Result<kube::Json> Await(const Cluster& cluster, const kube::Resource& resource, kube::Json object,
                         Deadline deadline,
                         const std::function<bool(const kube::Json&)>& done = IsSettled,
                         bool silent = false);

}  // namespace ramet::cli
