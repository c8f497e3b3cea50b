// Each namespace's limits on its sandboxes, and on their vCPUs and memory.
#pragma once

#include <array>

#include "operator/cluster/cluster.h"
#include "operator/nodes/nodes.h"

namespace ramet::op {

// Suspended sandboxes count, since any request can wake them. Thread-safe.
class Quotas {
 public:
  // Sandboxes, vCPUs and memory: each a quantity, or "unlimited".
  using Limits = std::array<std::string, 3>;
  static constexpr std::array<const char*, 3> kAnnotations = {
      "ramet.dev/max-sandboxes", "ramet.dev/max-cpus", "ramet.dev/max-memory"};
  // While it lives, it counts against the limits a VM that no node lists yet.
  using Reservation = std::shared_ptr<void>;

  static Result<uint64_t> ParseLimit(const std::string& text);

  Quotas(const Cluster& cluster, const Nodes& nodes, Limits defaults)
      : cluster_(cluster), nodes_(nodes), defaults_(std::move(defaults)) {}

  // Fails if the sandbox would pass a limit. Pools' members give way to sandboxes, so they don't
  // count here, and nor does the size that this sandbox has now.
  Result<Reservation> Admit(const kube::Object& sandbox, const husk::Shape& shape);
  // Fails if that many more sandboxes would pass a limit, and reserves nothing.
  Result<> Check(const std::string& ns, const husk::Shape& shape, uint64_t count);
  // How many members fit beside the sandboxes and the other pools. Empty if there is no limit.
  Result<std::optional<uint64_t>> MembersThatFit(const Pool& pool, const husk::Shape& shape);

 private:
  using Amount = std::array<uint64_t, 3>;

  // Empty if there is no limit.
  Result<std::optional<Amount>> LimitsOf(const std::string& ns) const;
  // These two need `mutex_`.
  Amount Used(const std::string& ns, const std::string& except_uid = "") const;
  Result<> CheckFits(const std::string& ns, const Amount& limits, const Amount& wanted,
                     const std::string& except_uid = "") const;

  const Cluster& cluster_;
  const Nodes& nodes_;
  const Limits defaults_;
  std::mutex mutex_;
  // By UID, with the namespace.
  std::map<std::string, std::pair<std::string, Amount>> reserved_;
};

}  // namespace ramet::op
