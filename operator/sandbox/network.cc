#include "operator/sandbox/network.h"

#include "operator/cluster/errors.h"

namespace ramet::op {
namespace {

constexpr const char* kNetworkDegraded = "NetworkDegraded";
// From which on an agent has the guest trust its namespace's authority.
constexpr uint32_t kTrustingAgent = 4;

// After an edit, only these two reasons say that the observed generation's rules are in force.
bool EgressMayBeStale(const Sandbox& sandbox) {
  const Status& status = sandbox.status;
  if (sandbox.generation == 1) return false;
  return status.observed_generation != sandbox.generation ||
         !(HasReason(status, Reason::kStarting) || HasReason(status, Reason::kRunning));
}

void Degrade(SandboxContext& ctx, const Outcome& why) {
  SetCondition(ctx.status, kNetworkDegraded, true, why.cause(), ctx.now);
}

// Values are read only when they have changed, or while some are missing.
Step<> SyncCredentials(SandboxContext& ctx, HuskClient& node, const husk::Vm& vm) {
  EgressSecrets& secrets = ctx.deps.egress_secrets;
  const std::string version = TRY(secrets.VersionFor(vm));
  const bool is_new = version != vm.credentials_version();
  const bool is_recorded = version == ctx.sandbox.status.credentials_version && ctx.sandbox.is_up();
  if (!is_new && (is_recorded || version.empty()) && !IsTrue(ctx.status, kNetworkDegraded))
    return {};
  husk::SetCredentialsRequest request;
  *request.mutable_ref() = vm.ref();
  husk::Credentials& credentials = *request.mutable_credentials() = TRY(secrets.Read(vm));
  credentials.set_version(version);
  if (is_new) TRY(node.SetCredentials(request).In("give the proxy its credentials"));
  ctx.status.credentials_version = version;

  const auto missing = std::ranges::find_if(
      credentials.values(), [](const auto& value) { return !value.problem().empty(); });
  if (missing != credentials.values().end()) {
    Degrade(ctx,
            {Reason::kSecretNotFound, Cat("A header can't be set: ", missing->problem(), ".")});
  } else if (!vm.headers().empty() && vm.has_identity() &&
             vm.identity().version() < kTrustingAgent) {
    Degrade(ctx, TooOldTo("trust the proxy that sets its headers"));
  } else {
    RemoveCondition(ctx.status, kNetworkDegraded);
  }
  return {};
}

// Passes if the husk has these ports open to these clients, and gives them as the node has them.
Step<std::vector<Port>> OpenPorts(SandboxContext& ctx, HuskClient& node,
                                  const VmObservation& seen) {
  const husk::Vm& vm = seen.observed->vm;
  husk::SetPortsRequest request;
  *request.mutable_ref() = vm.ref();
  std::vector<Port> on_node;
  for (const Port& port : seen.spec.ports) {
    request.add_ports(port.port);
    const auto open = std::ranges::find(vm.ports(), port.port, &husk::Vm::Port::guest);
    bool is_right = open != vm.ports().end();
    if (node.capacity().revision() >= husk::NETWORK_POLICY) {
      const husk::Clients clients = TRY(ctx.deps.pods.ClientsOf(port, ctx.sandbox.ns));
      *request.add_clients() = clients;
      is_right = is_right && open->has_clients() &&
                 std::ranges::equal(open->clients().cidrs(), clients.cidrs());
    }
    if (is_right) on_node.push_back({port.name, open->node()});
  }
  if (std::ssize(on_node) == request.ports_size() && vm.ports_size() == request.ports_size())
    return on_node;
  TRY(node.SetPorts(request).In("open its ports"));
  // The husk's report of that brings on the next reconcile.
  return Outcome(Reason::kUnchanged);
}

}  // namespace

Step<> SyncEgress(SandboxContext& ctx, HuskClient& node, bool just_launched) {
  husk::SetEgressRequest request = MakeEgressRequest(ctx.sandbox);
  const bool too_old = node.capacity().revision() < RevisionFor(request.egress());
  if (too_old) request.mutable_egress()->Clear();
  if (!just_launched && (EgressMayBeStale(ctx.sandbox) || IsTrue(ctx.status, kNetworkDegraded))) {
    TRY(node.SetEgress(request).In("apply the network rules"));
  }
  if (too_old) {
    Degrade(ctx, {Reason::kUpdating, Cat("It reaches nothing until the husk of node ", node.name(),
                                         " is upgraded, which is too old for these rules.")});
    return {};
  }
  const auto observed = node.FindVm(ctx.sandbox.uid);
  return observed ? SyncCredentials(ctx, node, observed->vm) : Step<>();
}

Step<> SyncPorts(SandboxContext& ctx, HuskClient& node, const VmObservation& seen) {
  const std::vector<Port>& ports = seen.spec.ports;
  // The Service goes before the node's ports do, which something else may then take.
  if (ports.empty()) TRY(ctx.deps.services.Remove(ctx.sandbox));
  const std::vector<Port> on_node = TRY(OpenPorts(ctx, node, seen));
  if (ports.empty()) return {};
  const std::string host = ctx.deps.nodes.Ipv4AddressOf(node);
  if (host.empty()) {
    return Outcome(Reason::kServiceForbidden,
                   Cat("It runs, but has no Service: node ", node.name(), " has no IPv4 address."));
  }
  const Result<> made = ctx.deps.services.Ensure(ctx.sandbox, ports, host, on_node);
  if (made) return {};
  const Error& error = made.error();
  if (!kube::IsConflict(error) && !IsRefused(error)) return error;
  ctx.RequeueAfter(kPollInterval);
  return Outcome(kube::IsConflict(error) ? Reason::kServiceNameTaken : Reason::kServiceForbidden,
                 Cat("It runs, but has no Service: ", error.message, "."));
}

}  // namespace ramet::op
