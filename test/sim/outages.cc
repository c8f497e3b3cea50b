#include "test/sim/outages.h"

#include <nlohmann/json.hpp>

#include "lib/base/retry.h"

namespace ramet::sim {
namespace {

using namespace std::chrono_literals;

constexpr auto kOutage = 1min;

// Waits until `amiss` says nothing, which it must do before the outage ends.
void Expect(Simulation& sim, const char* promise, const std::function<std::string()>& amiss) {
  sim.TroubleUntil(After(kOutage));
  if (RetryUntil(After(kOutage - 1s), {500ms, 4s}, [&] { return amiss().empty(); })) return;
  sim.Violate(promise, amiss());
}

Machine& AnyMachine(Simulation& sim, Cluster& cluster) {
  return cluster.machines()[sim.Below(cluster.machines().size())];
}

}  // namespace

void RunShortOfRoom(Simulation& sim, Cluster& cluster) {
  Machine& machine = AnyMachine(sim, cluster);
  const bool disk = sim.OneIn(2);
  const std::string_view reason = disk ? "DiskFull" : "NodeMemoryFull";
  sim.Trace("OUTAGE: ", reason, " on ", machine.name());
  disk ? machine.files().FillDiskUntil(After(kOutage)) : machine.ExhaustMemoryUntil(After(kOutage));
  Expect(sim, "stall-reported", [&]() -> std::string {
    for (const auto& vmm : machine.vmms()) {
      if (!vmm->stall()) continue;
      const auto found = cluster.sandboxes().find(vmm->guest()->sandbox);
      if (found == cluster.sandboxes().end() || op::ReadyReason(found->second->status) == reason) {
        continue;
      }
      return Cat(Describe(*found->second), " doesn't say ", reason);
    }
    return "";
  });
}

void RunWithoutRegistry(Simulation& sim, Cluster& cluster, User& user) {
  const Machine& machine = AnyMachine(sim, cluster);
  const Result<kube::Json> node = cluster.client().Get({kube::kNodes, "", machine.name()});
  if (!machine.images().owes(kUserNamespace) || kube::BoolAt(*node, {"spec", "unschedulable"})) {
    return;
  }
  sim.Trace("OUTAGE: the registry is down");
  cluster.data_center().registry_down_until = After(kOutage);
  const std::string name = user.StartByDigestOn(machine.name());
  Expect(sim, "needs-no-registry", [&] {
    const op::Sandbox& sandbox = *cluster.sandboxes().at(name);
    return sandbox.is_up() ? "" : Describe(sandbox);
  });
}

}  // namespace ramet::sim
