#include "shim/husk/rpc/announce.h"

#include <nlohmann/json.hpp>

#include "lib/base/log.h"
#include "lib/base/thread.h"
#include "lib/kube/client.h"
#include "lib/kube/husk_lease.h"

namespace ramet::husk {
namespace {

constexpr std::chrono::seconds kInterval{1};

void Renew(const kube::Client& client, const AnnounceOptions& options,
           const std::stop_token& stop) {
  const kube::Ref ref{kube::kLeases, options.lease_namespace,
                      kube::HuskLeaseName(options.node_name)};
  kube::HuskLease lease{options.node_name, options.address, options.cpus, options.memory_bytes};
  // Empty while renewals work. Only a change is logged.
  std::string failure = "not yet announced";
  Deadline due;
  do {
    const kube::HuskLease was = lease;
    lease.problem = options.problem();
    lease.warning = options.warning();
    if (failure.empty() && was == lease && Clock::now() < due) continue;
    due = After(lease.duration / 4 - kInterval);
    lease.renewed = WallClock::now();
    const Clock::time_point sent = Clock::now();
    const Result<kube::Json> renewed = client.Apply(ref, kube::EncodeHuskLease(lease));
    if (stop.stop_requested()) return;
    if (renewed) options.on_renewed(sent);
    const std::string previous = std::exchange(failure, renewed ? "" : renewed.error().message);
    if (failure == previous) continue;
    if (renewed) {
      LogInfo("announced ", options.address, " in Lease ", ref.ns, "/", ref.name);
    } else {
      LogWarning("can't renew Lease ", ref.ns, "/", ref.name, ", and will keep trying: ", failure);
    }
  } while (Sleep(kInterval, stop));
}

// The Lease is left behind, because the node's VMs outlive the husk.
class LeaseAnnouncer : public Announcer {
 public:
  LeaseAnnouncer(const kube::Client& client, const AnnounceOptions& options)
      : thread_([client, options](const std::stop_token& stop) {
          Renew(client.Until(stop), options, stop);
        }) {}

 private:
  Thread thread_;
};

}  // namespace

Result<std::unique_ptr<Announcer>> Announcer::Start(const AnnounceOptions& options) {
  const kube::Config config = TRY(
      options.kubeconfig.empty() ? kube::InClusterConfig() : kube::LoadConfig(options.kubeconfig));
  const kube::Client client = TRY(kube::Client::Create(config, "ramet-husk"));
  return {std::make_unique<LeaseAnnouncer>(client, options)};
}

}  // namespace ramet::husk
