// A guest's network rules, and the node's ports that lead to its own. The ports stay open through
// suspensions and rollbacks.

#include <shared_mutex>

#include "lib/base/log.h"
#include "lib/base/retry.h"
#include "shim/husk/sandbox/guest.h"

namespace ramet::husk {
namespace {

constexpr auto kWakeTimeout = std::chrono::minutes(5);
constexpr Backoff kWakeCheck{std::chrono::milliseconds(100)};
// A new pod can connect before its address is in the API server.
constexpr auto kListingPatience = std::chrono::seconds(5);
constexpr int kMaxStrangers = 16;

// Returns whether there were any.
bool RemoveHeaders(Egress& egress) {
  bool had_some = false;
  for (Egress::Rule& rule : *egress.mutable_rules()) {
    had_some |= !rule.headers().empty();
    rule.clear_headers();
  }
  return had_some;
}

bool IsOpenTo(const Vm::Port& port, Address client) {
  return !port.has_clients() || std::ranges::any_of(port.clients().cidrs(), [&](const auto& text) {
    const Result<Cidr> range = Cidr::Parse(text);
    return range && range->Contains(client);
  });
}

}  // namespace

Egress Guest::egress() const { return NetworkConfig().egress(); }

proxy::Guest Guest::NetworkConfig() const {
  proxy::Guest config;
  config.set_ns(record_.vm().ref().ns());
  config.set_name(record_.name());
  Egress& rules = *config.mutable_egress();
  rules = record_.has_egress() ? record_.egress() : record_.inherited_egress();
  if (!record_.has_egress() && !record_.inherits_headers())
    config.set_headers_withheld(RemoveHeaders(rules));
  if (!credentials_.version().empty()) *config.mutable_credentials() = credentials_;
  return config;
}

Result<> Guest::SetEgress(const std::optional<Egress>& egress) {
  const std::shared_lock steady(changing_);
  const std::scoped_lock lock(mutex_);
  if (egress.has_value() == record_.has_egress() &&
      egress.value_or(Egress()).SerializeAsString() == record_.egress().SerializeAsString()) {
    return {};
  }
  const VmRecord before = record_;
  record_.clear_egress();
  if (egress) *record_.mutable_egress() = *egress;
  if (const Result<> set = vm_ ? vm_->network().Configure(NetworkConfig()) : Result<>(); !set) {
    record_ = before;
    return set.error();
  }
  Publish();
  return record_.vm().state() == Vm::SUSPENDED ? RewriteSavedRecord() : Result<>();
}

Result<> Guest::SetCredentials(const Credentials& credentials) {
  const std::shared_lock steady(changing_);
  const std::scoped_lock lock(mutex_);
  const Credentials before = std::exchange(credentials_, credentials);
  if (const Result<> set = vm_ ? vm_->network().Configure(NetworkConfig()) : Result<>(); !set) {
    credentials_ = before;
    return set.error();
  }
  Publish();
  return {};
}

Decisions Guest::ListDecisions() const {
  const Result<std::shared_ptr<MicroVm>> micro_vm = PresentVm();
  return micro_vm ? (*micro_vm)->network().decisions() : Decisions();
}

Result<> Guest::SetPorts(const SetPortsRequest& request) {
  const std::shared_lock steady(changing_);
  const std::scoped_lock lock(mutex_);
  const Vm::State state = record_.vm().state();
  if (deleted_ || state == Vm::ENDED) return {};
  std::vector<Vm::Port> wanted(request.ports_size());
  for (int i = 0; i < request.ports_size(); ++i) {
    wanted[i].set_guest(request.ports(i));
    if (i < request.clients_size()) *wanted[i].mutable_clients() = request.clients(i);
  }
  TRY(ForwardPorts(std::move(wanted)));
  Publish();
  return state == Vm::SUSPENDED ? RewriteSavedRecord() : Result<>();
}

Result<> Guest::ForwardPorts(std::vector<Vm::Port> wanted) {
  const auto dial = [weak = weak_from_this()](uint16_t port,
                                              Address client) -> Result<PortForwarder::Connection> {
    const std::shared_ptr<Guest> self = weak.lock();
    return self ? self->Dial(port, client) : Fail("it was deleted");
  };
  record_.mutable_vm()->clear_ports();
  const std::unique_ptr<PortForwarder> previous = std::move(forwarder_);
  if (wanted.empty()) return {};
  PortForwarder::Ports ports;
  for (const Vm::Port& port : wanted) ports[port.guest()] = port.node();
  forwarder_ = TRY(PortForwarder::Open(ports, dial, previous.get()));
  for (Vm::Port& port : wanted) {
    port.set_node(forwarder_->ports().at(port.guest()));
    *record_.mutable_vm()->add_ports() = std::move(port);
  }
  return {};
}

void Guest::ReopenPorts() {
  const auto& ports = record_.vm().ports();
  if (const Result<> opened = ForwardPorts({ports.begin(), ports.end()}); !opened)
    LogError(opened.error());
}

Result<> Guest::AdmitClient(uint16_t port, Address client) {
  const auto is_listed = [&] {
    const std::scoped_lock lock(mutex_);
    return std::ranges::any_of(record_.vm().ports(), [&](const Vm::Port& each) {
      return each.guest() == port && IsOpenTo(each, client);
    });
  };
  if (is_listed()) return {};
  const bool waits = ++strangers_ <= kMaxStrangers;
  const bool admitted = waits && RetryUntil(After(kListingPatience), kWakeCheck, is_listed);
  --strangers_;
  if (admitted) return {};

  Decision refusal;
  refusal.set_verdict(Decision::REFUSED);
  refusal.set_protocol("inbound");
  refusal.set_address(client);
  refusal.set_port(port);
  refusal.set_reason("the port isn't open to that client");
  refusal.set_rule(Cat("{port: ", port, ", from: [{cidr: ", Cidr{client}.Format(), "}]}"));
  TRY(PresentVm())->network().Record(refusal);
  return Fail(refusal.reason());
}

Result<PortForwarder::Connection> Guest::Dial(uint16_t port, Address client) {
  TRY(AdmitClient(port, client));
  // Only the operator has the keys that a suspended guest may need, so it is asked to wake this
  // one.
  RetryUntil(After(kWakeTimeout), kWakeCheck, [&] {
    const std::shared_lock steady(changing_);
    const std::scoped_lock lock(mutex_);
    last_call_ = Clock::now();
    Vm& vm = *record_.mutable_vm();
    if (deleted_ || vm.state() != Vm::SUSPENDED || !vm.suspended_for_idleness()) return true;
    if (vm.wanted()) return false;
    vm.set_wanted(true);
    Publish();
    return false;
  });
  TRY(CheckFence());
  const std::shared_ptr<MicroVm> micro_vm = TRY(RunningVm());
  Fd socket = TRY(micro_vm->network().Connect(port));
  Fd gone = TRY(micro_vm->OpenPidFd());
  return PortForwarder::Connection{std::move(socket), std::move(gone)};
}

}  // namespace ramet::husk
