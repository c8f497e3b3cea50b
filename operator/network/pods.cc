#include "operator/network/pods.h"

#include <nlohmann/json.hpp>

#include "lib/base/log.h"
#include "operator/api/addresses.h"

namespace ramet::op {

Pods::Pod::Pod(const kube::Json& json) : Object(json) {
  labels = {};
  // Its address would be its node's, or may be another pod's by now.
  const std::string phase = kube::StringAt(json, {"status", "phase"});
  if (kube::BoolAt(json, {"spec", "hostNetwork"}) || phase == "Succeeded" || phase == "Failed")
    return;
  for (const kube::Json& each : kube::At(json, {"status", "podIPs"}))
    AppendIpv4(kube::At(each, {"ip"}), addresses);
}

Pods::Pods(const kube::Client& client, const std::function<void(const std::string&)>& on_change)
    : pods_(client, {.resource = kube::kPods},
            {.index = [](const Pod& pod) { return std::vector{pod.ns}; },
             .on_change =
                 [on_change](const auto& before, const auto& after) {
                   const auto addresses_of = [](const auto& pod) {
                     return pod ? pod->addresses : std::vector<std::string>();
                   };
                   if (addresses_of(before) != addresses_of(after))
                     on_change((after ? after : before)->ns);
                 },
             .on_error = LogError}) {}

Result<husk::Clients> Pods::ClientsOf(const Port& port, const std::string& ns) {
  husk::Clients clients;
  for (const Port::Client& client : ClientsNamedBy(port, ns)) {
    if (client.ns.empty()) {
      clients.add_cidrs(client.cidr);
      continue;
    }
    for (const auto pods = TRY(pods_.Get())->Find(client.ns); const auto& pod : pods)
      clients.mutable_cidrs()->Add(pod->addresses.begin(), pod->addresses.end());
  }
  return clients;
}

}  // namespace ramet::op
