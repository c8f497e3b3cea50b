// The Lease by which a husk tells operators where it is, and that it is alive.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "lib/kube/object.h"

namespace ramet::kube {

// The label selector that finds them all.
inline constexpr const char* kHuskLeaseLabels = "ramet.dev/component=husk";

struct HuskLease {
  std::string node_name;
  // "host:port" of the gRPC service.
  std::string address;
  uint32_t cpus = 0;
  uint64_t memory_bytes = 0;
  // By the husk's clock. Time a Lease from when this was last seen to change, not from its value.
  Time renewed;
  // A husk renews four times in this period.
  std::chrono::seconds duration{40};
  // Why the node takes no sandboxes, or empty.
  std::string problem;
  // What is amiss, though it takes them.
  std::string warning;

  bool operator==(const HuskLease&) const = default;
};

std::string HuskLeaseName(std::string_view node_name);
// The whole object, fit for Client::Apply.
Json EncodeHuskLease(const HuskLease& lease);
Result<HuskLease> ParseHuskLease(const Json& object);

// A husk's Lease as a Cache keeps it.
struct HuskLeaseObject : Object {
  explicit HuskLeaseObject(const Json& json) : Object(json), husk(ParseHuskLease(json)) {}

  Result<HuskLease> husk;
};

}  // namespace ramet::kube
