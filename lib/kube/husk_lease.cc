#include "lib/kube/husk_lease.h"

#include <nlohmann/json.hpp>

namespace ramet::kube {
namespace {

constexpr const char* kAddress = "ramet.dev/address";
constexpr const char* kProblem = "ramet.dev/problem";
constexpr const char* kWarning = "ramet.dev/warning";
constexpr const char* kCpus = "ramet.dev/cpus";
constexpr const char* kMemoryBytes = "ramet.dev/memory-bytes";

}  // namespace

std::string HuskLeaseName(std::string_view node_name) { return Cat("ramet-husk-", node_name); }

Json EncodeHuskLease(const HuskLease& lease) {
  Json object;
  object["apiVersion"] = "coordination.k8s.io/v1";
  object["kind"] = "Lease";
  Json& metadata = object["metadata"];
  metadata["name"] = HuskLeaseName(lease.node_name);
  metadata["labels"]["ramet.dev/component"] = "husk";
  metadata["annotations"][kAddress] = lease.address;
  metadata["annotations"][kCpus] = Cat(lease.cpus);
  metadata["annotations"][kMemoryBytes] = Cat(lease.memory_bytes);
  if (!lease.problem.empty()) metadata["annotations"][kProblem] = lease.problem;
  if (!lease.warning.empty()) metadata["annotations"][kWarning] = lease.warning;
  Json& spec = object["spec"];
  spec["holderIdentity"] = lease.node_name;
  spec["leaseDurationSeconds"] = lease.duration.count();
  spec["renewTime"] = FormatMicroTime(lease.renewed);
  return object;
}

Result<HuskLease> ParseHuskLease(const Json& object) {
  const std::string name = StringAt(object, {"metadata", "name"});
  const Json& annotations = At(object, {"metadata", "annotations"});
  const auto number = [&](const char* annotation) {
    return ParseQuantity(StringAt(annotations, {annotation})).In("Lease ", name, ": ", annotation);
  };
  HuskLease lease;
  lease.node_name = StringAt(object, {"spec", "holderIdentity"});
  if (name != HuskLeaseName(lease.node_name)) {
    return Fail("Lease ", name, " is not named after its holderIdentity");
  }
  lease.address = StringAt(annotations, {kAddress});
  if (lease.address.empty()) return Fail("Lease ", name, " has no annotation ", kAddress);
  lease.problem = StringAt(annotations, {kProblem});
  lease.warning = StringAt(annotations, {kWarning});
  lease.cpus = std::min<uint64_t>(TRY(number(kCpus)), UINT32_MAX);
  lease.memory_bytes = TRY(number(kMemoryBytes));
  lease.renewed =
      TRY(ParseTime(StringAt(object, {"spec", "renewTime"})).In("Lease ", name, ": renewTime"));
  lease.duration = std::chrono::seconds(
      IntegerAt(object, {"spec", "leaseDurationSeconds"}, lease.duration.count()));
  return lease;
}

}  // namespace ramet::kube
