#include "test/sim/cluster/cluster.h"

#include <nlohmann/json.hpp>

#include "lib/kube/husk_lease.h"
#include "operator/controller/controller.h"

namespace ramet::sim {
namespace {

using namespace std::chrono_literals;

std::string DescribeObject(const auto& object) {
  std::string text = Cat(object.kKind, " ", object.name, " ", object.uid.substr(0, 8),
                         object.deleting ? " deleting" : "", " generation ",
                         object.status.observed_generation, "/", object.generation);
  for (const op::Condition& condition : object.status.conditions) {
    if (condition.type != "Ready" && condition.reason != "Retrying") continue;
    text += Cat(" ", condition.reason, " (", condition.message, ")");
  }
  return text;
}

// Stores the new version, or erases the old, and returns both.
template <typename Kind>
auto Mirror(Simulation& sim, std::map<std::string, std::shared_ptr<const Kind>>& objects,
            const ObjectPtr& before, const ObjectPtr& after) {
  const std::string name = kube::StringAt(after ? *after : *before, {"metadata", "name"});
  const std::shared_ptr<const Kind> now = after ? std::make_shared<const Kind>(*after) : nullptr;
  const std::shared_ptr<const Kind> was = std::exchange(objects[name], now);
  if (!now) objects.erase(name);
  if (sim.tracing() && (!now || !was || Describe(*now) != Describe(*was))) {
    sim.Trace(now ? Describe(*now) : Cat(Kind::kKind, " ", name, " is gone"));
  }
  return std::pair(was, now);
}

}  // namespace

std::string Describe(const op::Sandbox& sandbox) {
  return Cat(DescribeObject(sandbox), " ", sandbox.status.node_name);
}
std::string Describe(const op::Branch& branch) { return DescribeObject(branch); }
std::string Describe(const op::Pool& pool) { return DescribeObject(pool); }

Cluster::Cluster(Simulation& sim, GuestObserver& guests, ObjectObserver& objects)
    : sim_(sim), observer_(objects), center_{sim, guests} {
  server_->OnChange(std::bind_front(&Cluster::OnChange, this));
  sim_.scheduler().Spawn(api_process_, [this] { server_->CollectGarbage({}); });
  (void)client_.Create(
      kube::kNamespaces, "",
      {{"apiVersion", "v1"}, {"kind", "Namespace"}, {"metadata", {{"name", kUserNamespace}}}});
}

void Cluster::AddMachine() {
  const std::string name = Cat("node-", machines_.size() + 1);
  const Machine& machine = machines_.emplace_back(center_, name, name + ":7443");
  (void)client_.Create(kube::kNodes, "",
                       {{"apiVersion", "v1"},
                        {"kind", "Node"},
                        {"metadata", {{"name", name}, {"labels", {{kHostnameLabel, name}}}}}});
  (void)client_.Create(kube::kLeases, kSystemNamespace,
                       kube::EncodeHuskLease({.node_name = name, .address = machine.address()}));
  // Renewals aren't written, since here a husk that can renew its Lease answers the operator too.
  sim_.scheduler().Spawn(sim_.scheduler().NewProcess(name + " Lease"), [this, &machine] {
    for (;; Sleep(9s)) {
      if (Machine::Husk* husk = machine.husk())
        sim_.scheduler().Spawn(husk->process, [husk] { husk->node->OnLeaseRenewed(Clock::now()); });
    }
  });
}

void Cluster::AddReplica() {
  StartOperator(replicas_.emplace_back(Replica{Cat("operator-", replicas_.size() + 1)}), 0s);
}

void Cluster::KillOperator(Replica& replica, Clock::duration downtime) {
  replica.process->killed = true;
  StartOperator(replica, downtime);
}

void Cluster::StartOperator(Replica& replica, Clock::duration delay) {
  replica.process = &sim_.scheduler().NewProcess(replica.name);
  sim_.scheduler().Spawn(*replica.process, [this, &replica, delay] {
    Sleep(delay);
    const kube::Client client(LinkToApiServer(sim_, *server_, api_process_, replica.link));
    const op::Options options{
        .identity = replica.name, .sentinels = {.image = {"sleep"}}, .workers = 4};
    const auto dial = [this, &replica](const std::string&, const std::string& address) {
      return op::HuskConnection{LinkToHusk(sim_, *center_.machines.at(address), replica.link)};
    };
    const Result<> started = (new op::Controller(client, options, dial))->Start(After(10min));
    if (!started) sim_.Violate("settles", "an operator can't start: ", started.error().message);
  });
}

void Cluster::OnChange(const kube::Resource& resource, const ObjectPtr& before,
                       const ObjectPtr& after) {
  if (resource == op::kSandboxes) {
    const auto [was, now] = Mirror(sim_, sandboxes_, before, after);
    observer_.OnSandbox(was, now);
  } else if (resource == op::kBranches) {
    const auto [was, now] = Mirror(sim_, branches_, before, after);
    observer_.OnBranch(was, now);
  } else if (resource == op::kPools) {
    Mirror(sim_, pools_, before, after);
  } else {
    return;
  }
  last_change_ = Clock::now();
}

}  // namespace ramet::sim
