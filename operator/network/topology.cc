#include "operator/network/topology.h"

#include <nlohmann/json.hpp>

#include "lib/base/log.h"
#include "lib/base/retry.h"
#include "operator/api/addresses.h"

namespace ramet::op {
namespace {

constexpr kube::Resource kServiceCidrs{"networking.k8s.io/v1", "servicecidrs"};

}  // namespace

Topology::Addressed::Addressed(const kube::Json& json) : Object(json) {
  AppendIpv4(kube::At(json, {"spec", "cidrs"}), ranges);
  AppendIpv4(kube::At(json, {"spec", "clusterIPs"}), ranges);
  for (const kube::Json& endpoint : kube::At(json, {"endpoints"}))
    AppendIpv4(kube::At(endpoint, {"addresses"}), ranges);
}

Topology::Topology(const kube::Client& client, const Cluster& cluster, const Nodes& nodes,
                   std::string limit, std::function<void()> on_change)
    : client_(client),
      cluster_(cluster),
      nodes_(nodes),
      limit_(std::move(limit)),
      on_change_(std::move(on_change)) {}

std::unique_ptr<kube::Cache<Topology::Addressed>> Topology::Watch(kube::Selector selector) {
  auto cache = std::make_unique<kube::Cache<Addressed>>(
      client_, std::move(selector),
      kube::Cache<Addressed>::Hooks{.on_change =
                                        [this](const auto& before, const auto& after) {
                                          if (!before || !after || before->ranges != after->ranges)
                                            Invalidate();
                                        },
                                    .on_error = LogError});
  cache->Start();
  return cache;
}

Result<> Topology::Start(Deadline deadline) {
  // Before 1.33 Kubernetes doesn't say which ranges its Services have, so each is closed by itself.
  Result<std::string> listed = Error();
  RetryUntil(deadline, {std::chrono::seconds(1)}, [&] {
    listed = client_.List({.resource = kServiceCidrs}, [](const kube::Json&) {});
    return listed || kube::IsNotFound(listed.error());
  });
  services_ = Watch({.resource = listed ? kServiceCidrs : kube::kServices});
  api_servers_ = Watch({kube::kEndpointSlices, "default", "kubernetes.io/service-name=kubernetes"});
  name_servers_ = Watch({kube::kServices, "kube-system", "k8s-app=kube-dns"});
  for (const auto* cache : {&services_, &api_servers_, &name_servers_})
    TRY((*cache)->WaitForSync(deadline));
  return {};
}

void Topology::Invalidate() {
  stale_ = true;
  on_change_();
}

Topology::Settings Topology::Current() {
  const std::scoped_lock lock(mutex_);
  if (!stale_.exchange(false)) return settings_;
  husk::NetworkSettings settings;
  const auto add = [&](const std::vector<std::string>& ranges) {
    settings.mutable_cluster_cidrs()->Add(ranges.begin(), ranges.end());
  };
  add(nodes_.Ranges());
  for (const auto* cache : {&services_, &api_servers_}) {
    for (const auto& object : (*cache)->All()) add(object->ranges);
  }
  for (const auto& service : name_servers_->All()) {
    if (!service->ranges.empty()) settings.set_cluster_dns(service->ranges.front());
  }
  Labels limits = cluster_.NamespacesAnnotated(kEgressLimitAnnotation);
  limits[""] = limit_;
  for (const auto& [ns, text] : limits) {
    husk::NetworkSettings::Limit& limit = *settings.add_limits();
    limit.set_ns(ns);
    limit.set_text(text);
  }
  std::erase_if(told_, [&](const auto& entry) {
    return entry.second.use_count() == 1 && !nodes_.LeaseOf(entry.first);
  });
  if (!settings_ || settings_->SerializeAsString() != settings.SerializeAsString())
    settings_ = std::make_shared<const husk::NetworkSettings>(std::move(settings));
  return settings_;
}

Result<> Topology::Sync(HuskClient& node) {
  if (!node.connected() || node.capacity().revision() < husk::NETWORK_POLICY) return {};
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Told> told =
      told_.try_emplace(node.name(), std::make_shared<Told>()).first->second;
  lock.unlock();

  const std::scoped_lock alone(told->calling);
  const std::string session = node.session();
  const Settings settings = Current();
  if (told->session == session && told->settings == settings) return {};
  told->settings = nullptr;
  TRY(node.SetNetwork(*settings).In("give node ", node.name(), " the cluster's ranges"));
  told->session = session;
  told->settings = settings;
  return {};
}

}  // namespace ramet::op
