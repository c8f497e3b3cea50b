#include "operator/nodes/idle_pod.h"

#include <nlohmann/json.hpp>

#include "lib/kube/client.h"
#include "operator/api/metadata.h"

namespace ramet::op {

using kube::Json;

Json MakeIdlePod(const char* component, const IdleImage& image, const kube::Object& lease) {
  Json pod{{"apiVersion", "v1"}, {"kind", "Pod"}};
  Json& metadata = pod["metadata"];
  metadata["generateName"] = Cat("ramet-", component, "-");
  metadata["labels"][kComponentLabel] = component;
  metadata["ownerReferences"].push_back({{"apiVersion", kube::kLeases.api_version},
                                         {"kind", "Lease"},
                                         {"name", lease.name},
                                         {"uid", lease.uid},
                                         {"controller", true}});
  Json& spec = pod["spec"];
  spec["automountServiceAccountToken"] = false;
  spec["enableServiceLinks"] = false;
  // It names no user, since OpenShift gives it one from the namespace's range.
  const Json security{{"runAsNonRoot", true},
                      {"allowPrivilegeEscalation", false},
                      {"readOnlyRootFilesystem", true},
                      {"capabilities", {{"drop", Json::array({"ALL"})}}},
                      {"seccompProfile", {{"type", "RuntimeDefault"}}}};
  spec["containers"].push_back({{"name", component},
                                {"image", image.name},
                                {"imagePullPolicy", "IfNotPresent"},
                                {"command", Json::array({"sleep", "infinity"})},
                                {"securityContext", security}});
  for (const std::string& name : image.pull_secrets)
    spec["imagePullSecrets"].push_back({{"name", name}});
  return pod;
}

IdlePod::IdlePod(const Json& json)
    : Object(json), node(kube::StringAt(json, {"spec", "nodeName"})) {
  const std::string phase = kube::StringAt(json, {"status", "phase"});
  ended = phase == "Failed" || phase == "Succeeded";
  for (const Json& condition : kube::At(json, {"status", "conditions"})) {
    evicted |= kube::StringAt(condition, {"reason"}) == "EvictionByEvictionAPI";
  }
  for (const Json& container : kube::At(json, {"spec", "containers"})) {
    const auto bytes =
        kube::ParseQuantity(kube::StringAt(container, {"resources", "requests", "memory"}));
    if (bytes) requested_bytes += *bytes;
  }
  const auto time = kube::ParseTime(kube::StringAt(json, {"metadata", "deletionTimestamp"}));
  if (time) deadline = *time;
}

}  // namespace ramet::op
