// Tells operators where this husk is, and that it is alive, by renewing a Lease.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "lib/base/result.h"
#include "lib/base/time.h"

namespace ramet::husk {

struct AnnounceOptions {
  // Empty means the pod's service account.
  std::string kubeconfig;
  std::string lease_namespace;
  std::string node_name;
  // "host:port" of the gRPC service.
  std::string address;
  uint32_t cpus = 0;
  uint64_t memory_bytes = 0;
  // Why the node takes no sandboxes, or empty. A change is announced within a second.
  std::function<std::string()> problem;
  // Likewise, for what is amiss but stops nothing.
  std::function<std::string()> warning;
  // Called after each renewal, with a time from before it was sent.
  std::function<void(Clock::time_point sent)> on_renewed;
};

// Renews from its own thread until destroyed, and rides out an absent API server.
class Announcer {
 public:
  static Result<std::unique_ptr<Announcer>> Start(const AnnounceOptions& options);
  virtual ~Announcer() = default;
};

}  // namespace ramet::husk
