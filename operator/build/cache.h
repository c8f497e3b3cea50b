// The Branches that builds leave after their steps, for later builds of their namespace.
#pragma once

#include "operator/build/plan.h"
#include "operator/reconcile/context.h"

namespace ramet::op {

struct BuildCacheLimits {
  Clock::duration age = std::chrono::hours(168);
  // For each namespace, without the Branches that are a build's result.
  uint64_t bytes = uint64_t{50} << 30;
};

// Whether a sandbox could start from it.
bool IsWhole(const Branch& branch);

struct CacheHit {
  // Null if there is none.
  BranchPtr branch;
  // How many of the plan's actions it has behind it.
  size_t done = 0;
};

// The furthest point of the plan that the cache has. It marks that and those before it as used.
Result<CacheHit> FindCached(Cluster& cluster, const std::string& ns, const Plan& plan);

// Deletes the Branches that are over the limits, least recently used first. Builds that E2B's API
// made go at the same age, once no tag means them.
Result<Requeue> CollectBuildCache(Cluster& cluster, const BuildCacheLimits& limits);

}  // namespace ramet::op
