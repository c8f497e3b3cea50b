#include "operator/cluster/services.h"

#include <nlohmann/json.hpp>

#include "lib/base/log.h"

namespace ramet::op {
namespace {

using kube::Json;

constexpr const char* kPortsComponent = "ports";

std::string SliceName(const Sandbox& sandbox) {
  return Cat(sandbox.name, "-", sandbox.uid.substr(0, 8));
}

Json NewObject(const kube::Resource& resource, const char* kind, const std::string& name,
               const Sandbox& sandbox) {
  return {{"apiVersion", resource.api_version},
          {"kind", kind},
          {"metadata",
           {{"name", name},
            {"labels", {{kComponentLabel, kPortsComponent}}},
            {"ownerReferences", Json::array({OwnerReference(sandbox, Sandbox::kKind)})}}}};
}

Json Encode(const std::vector<Port>& ports) {
  Json list;
  for (const Port& port : ports) list.push_back({{"name", port.name}, {"port", port.port}});
  return list;
}

kube::Selector PortsSelector(const kube::Resource& resource) {
  return {.resource = resource, .labels = Cat(kComponentLabel, "=", kPortsComponent)};
}

auto NotifyOwner(const std::function<void(const std::string&)>& notify) {
  return [notify](const auto& before, const auto& after) {
    notify((after ? after : before)->owner_uid);
  };
}

}  // namespace

Services::PortsObject::PortsObject(const Json& json) : Object(json) {
  for (const Json* list : {&kube::At(json, {"spec", "ports"}), &kube::At(json, {"ports"})}) {
    for (const Json& port : *list) {
      ports.push_back({kube::StringAt(port, {"name"}), kube::IntegerAt(port, {"port"})});
    }
  }
  for (const Json& endpoint : kube::At(json, {"endpoints"})) {
    for (const Json& address : kube::At(endpoint, {"addresses"}))
      host += kube::StringAt(address, {});
  }
}

Services::Services(const kube::Client& client,
                   const std::function<void(const std::string&)>& on_change)
    : client_(client),
      services_(client, PortsSelector(kube::kServices),
                {.on_change = NotifyOwner(on_change), .on_error = LogError}),
      slices_(client, PortsSelector(kube::kEndpointSlices),
              {.on_change = NotifyOwner(on_change), .on_error = LogError}) {}

Result<> Services::Start(Deadline deadline) {
  services_.Start();
  slices_.Start();
  TRY(services_.WaitForSync(deadline));
  return slices_.WaitForSync(deadline);
}

Result<> Services::Ensure(const Sandbox& sandbox, const std::vector<Port>& ports,
                          const std::string& host, const std::vector<Port>& on_node) {
  Json service = NewObject(kube::kServices, "Service", sandbox.name, sandbox);
  service["spec"]["ports"] = Encode(ports);
  service["spec"]["ipFamilies"].push_back("IPv4");
  // First, as the slice would join whichever Service has the name.
  TRY(Ensure(kube::kServices, services_, sandbox, service));

  Json slice = NewObject(kube::kEndpointSlices, "EndpointSlice", SliceName(sandbox), sandbox);
  slice["metadata"]["labels"]["kubernetes.io/service-name"] = sandbox.name;
  slice["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"] = "ramet.dev";
  slice["addressType"] = "IPv4";
  slice["ports"] = Encode(on_node);
  slice["endpoints"].push_back(
      {{"addresses", Json::array({host})}, {"conditions", {{"ready", true}}}});
  return Ensure(kube::kEndpointSlices, slices_, sandbox, slice);
}

Result<> Services::Ensure(const kube::Resource& resource, kube::Cache<PortsObject>& cache,
                          const Sandbox& sandbox, const Json& wanted) {
  const PortsObject route(wanted);
  const kube::Ref ref{resource, sandbox.ns, route.name};
  const auto found = cache.Get(kube::KeyOf(ref.ns, ref.name));
  if (found && found->owner_uid == sandbox.uid) {
    if (found->ports == route.ports && found->host == route.host) return {};
    cache.Remember(TRY(client_.Patch(ref, wanted)));
    return {};
  }
  // It is left from an earlier Sandbox of this name.
  if (found && found->owner_name == sandbox.name) TRY(client_.Remove(ref, {.uid = found->uid}));
  cache.Remember(TRY(client_.Create(resource, sandbox.ns, wanted)));
  return {};
}

Result<> Services::Remove(const Sandbox& sandbox) {
  for (const auto& [resource, found] :
       {std::pair(kube::kEndpointSlices, slices_.Get(kube::KeyOf(sandbox.ns, SliceName(sandbox)))),
        std::pair(kube::kServices, services_.Get(sandbox.key()))}) {
    if (!found || found->owner_uid != sandbox.uid) continue;
    TRY(client_.Remove({resource, found->ns, found->name}, {.uid = found->uid}));
  }
  return {};
}

}  // namespace ramet::op
