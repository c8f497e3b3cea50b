#pragma once

#include "operator/build/cache.h"
#include "operator/nodes/sentinels.h"
#include "operator/scheduling/quotas.h"

namespace ramet::op {
// The controller's settings. main.cc has a flag for each but `workers`.
struct Options {
  std::string lease_namespace = "ramet-system";

  std::string identity;
  Quotas::Limits limits = {"unlimited", "unlimited", "unlimited"};
  std::string egress_limit = "unlimited";
  SentinelOptions sentinels;
  // As Placeholders takes it.
  std::string husk_scheduling;
  BuildCacheLimits build_cache;
  // How many of one namespace's objects are reconciled at once. A worker spends its time waiting
  // for the API server; slow calls to husks don't take one.
  int workers = 32;
};

inline constexpr const char* kLeaderLease = "ramet-operator";

}  // namespace ramet::op
