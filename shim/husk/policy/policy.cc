#include "shim/husk/policy/policy.h"

#include <algorithm>

#include "lib/base/text.h"

namespace ramet::husk {
namespace {

constexpr uint16_t kHttpPort = 80;

bool Allows(const Ports& ports, Policy::Port port) {
  return ports.empty() || !port || ports.contains(*port);
}

// A deny rule with ports leaves the others.
bool Denies(const Ports& ports, Policy::Port port) {
  return ports.empty() || (port && ports.contains(*port));
}

bool Names(const Rules& rules, std::string_view name, Policy::Port port) {
  return std::ranges::any_of(rules.hosts, [&](const HostRule& rule) {
    return rule.Matches(name) && Allows(rule.ports, port);
  });
}

std::string NftPorts(const Ports& ports) {
  std::string list;
  for (const uint16_t port : ports) list += Cat(list.empty() ? "" : ", ", port);
  return ports.empty() ? "" : Cat(" th dport { ", list, " }");
}

std::string NftProtocols(const Ports& ports) {
  return Cat(" meta l4proto { tcp, udp", ports.empty() ? ", icmp }" : " }", NftPorts(ports));
}

std::string Yaml(const char* field, const std::string& value, Policy::Port port) {
  return Cat("{", field, ": ", value, port ? Cat(", ports: [", *port, "]") : "", "}");
}

}  // namespace

// FNV-1a. Never change this: saved guests have these addresses cached.
Address FindStandIn(Cidr range, std::string_view name, const std::function<bool(Address)>& taken) {
  uint32_t hash = 2166136261;
  for (const char c : name) hash = (hash ^ static_cast<uint8_t>(c)) * 16777619;
  for (hash ^= hash >> 16;; ++hash) {
    if (const Address address = range.base + hash % range.size(); !taken(address)) return address;
  }
}

Result<Policy> Policy::Create(std::shared_ptr<const AddressPlan> plan, const std::string& ns,
                              const Egress& egress) {
  Policy policy(std::move(plan));
  policy.allowed_ = policy.own_ = TRY(Rules::Create(*policy.plan_, egress.rules()));
  // Against a plan with no cluster, so that nothing is left out of them.
  policy.denied_ =
      TRY(Rules::Create({.cluster_was_given = true, .knows_cluster = true}, egress.deny()));
  if (const std::string_view text = policy.plan_->LimitOf(ns); Trim(text) != "unlimited") {
    const Result<Rules> limit = ParseLimit(*policy.plan_, text);
    policy.allowed_ = limit ? policy.own_.Within(*limit) : Rules();
    if (!limit) policy.limit_problem_ = ", as it can't be read: " + limit.error().message;
  }
  TRY(policy.PlaceExactNames());
  return policy;
}

Result<> Policy::PlaceExactNames() {
  std::set<std::string> names;
  for (const HostRule& rule : allowed_.hosts) {
    if (!rule.pattern.empty() && !rule.pattern.starts_with('.')) names.insert(rule.pattern);
  }
  const Cidr range = plan_->exact_names();
  if (names.size() > range.size()) {
    return Error{Cat("the node's guest range has room for only ", range.size(), " host names"),
                 EINVAL};
  }
  std::set<Address> taken;
  for (const std::string& name : names) {
    exact_names_[name] =
        FindStandIn(range, name, [&](Address a) { return !taken.insert(a).second; });
  }
  return {};
}

bool Policy::AllowsName(std::string_view name, Port port) const {
  return Names(allowed_, name, port) && !DeniesName(name, port);
}

bool Policy::DeniesName(std::string_view name, Port port) const {
  return std::ranges::any_of(denied_.hosts, [&](const HostRule& rule) {
    return rule.Matches(name) && Denies(rule.ports, port);
  });
}

bool Policy::ResolvesDirectly(std::string_view name) const {
  const auto names_it = [&](const HostRule& rule) {
    return !rule.pattern.empty() && rule.Matches(name);
  };
  return Names(allowed_, name, {}) && std::ranges::none_of(allowed_.hosts, names_it) &&
         !Names(denied_, name, {});
}

bool Policy::DeniesAddress(Address address, Port port) const {
  return std::ranges::any_of(denied_.cidrs, [&](const CidrRule& rule) {
    return rule.range.Contains(address) && Denies(rule.ports, port);
  });
}

bool Policy::Lists(const Rules& rules, Address address, Port port) const {
  return std::ranges::any_of(rules.cidrs, [&](const CidrRule& rule) {
    return rule.range.Contains(address) && Allows(rule.ports, port) &&
           !AnyContains(rule.except, address) &&
           !(rule.outside_found && AnyContains(plan_->found, address));
  });
}

bool Policy::AllowsAddress(Address address, Port port) const {
  return !plan_->IsClosed(address) && !DeniesAddress(address, port) &&
         Lists(allowed_, address, port);
}

bool Policy::AllowsTarget(std::string_view name, Address address, Port port) const {
  if (plan_->IsClosed(address) || DeniesAddress(address, port) || DeniesName(name, port))
    return false;
  return std::ranges::any_of(allowed_.hosts, [&](const HostRule& rule) {
    if (!rule.Matches(name) || !Allows(rule.ports, port)) return false;
    if (rule.public_only ? plan_->IsPublic(address) : !plan_->InCluster(address)) return true;
    return !rule.pattern.empty() && Lists(allowed_, address, port);
  });
}

std::vector<Egress::Header> Policy::Headers(std::string_view name, uint16_t port, bool tls) const {
  std::vector<Egress::Header> headers;
  for (const HostRule& rule : allowed_.hosts) {
    if (!rule.Matches(name) || !Allows(rule.ports, port) || !(tls || rule.plain_http)) continue;
    std::ranges::copy(rule.headers, std::back_inserter(headers));
  }
  return headers;
}

void Policy::Explain(Decision& refusal) const {
  const std::string& name = refusal.name();
  const Address address = refusal.address();
  const Port port = refusal.port() == 0 ? Port() : refusal.port();
  const bool by_name = address == 0 || (!name.empty() && !AllowsName(name, port));
  refusal.set_verdict(Decision::REFUSED);
  if (DeniesName(name, port) || (!by_name && DeniesAddress(address, port))) {
    return refusal.set_reason("a deny rule lists it");
  }
  if (!by_name && plan_->IsClosed(address)) {
    return refusal.set_reason(Cat(FormatAddress(address), " is closed to every sandbox"));
  }
  if (by_name ? Names(own_, name, port) : Lists(own_, address, port.value_or(0))) {
    return refusal.set_reason("the namespace's limit doesn't allow it" + limit_problem_);
  }
  refusal.set_reason(!by_name && !plan_->IsPublic(address)
                         ? Cat(FormatAddress(address), " is private, or in the cluster")
                     : plan_->knows_cluster
                         ? "no rule allows it"
                         : "no rule allows it, or the node has yet to learn the cluster's ranges");
  refusal.set_rule(by_name ? Yaml("host", name, port) : Yaml("cidr", Cidr{address}.Format(), port));
}

std::string Policy::NftNameRules() const {
  std::string rules;
  const auto to_proxy = [&](const std::string& destination, const Ports& ports) {
    rules += Cat("ip daddr ", destination, " meta l4proto tcp", NftPorts(ports), " accept\n");
  };
  // Whatever the rules say of this port, since the proxy can answer with why not.
  to_proxy(plan_->names().Format(), {kHttpPort});
  for (const HostRule& rule : allowed_.hosts) {
    if (!exact_names_.contains(rule.pattern))
      to_proxy(plan_->wildcard_names().Format(), rule.ports);
    for (const auto& [name, address] : exact_names_) {
      if (rule.Matches(name)) to_proxy(FormatAddress(address), rule.ports);
    }
  }
  return rules;
}

std::string Policy::NftRules() const {
  if (AllowsNothing()) return "";
  std::string rules = NftNameRules();
  for (const CidrRule& rule : denied_.cidrs) {
    rules += Cat("ip daddr ", rule.range.Format(), NftProtocols(rule.ports), " goto explain\n");
  }
  if (!denied_.hosts.empty())
    rules += Cat("tcp dport { 80, 443 } meta mark set ", kScreenMark, "\n");
  for (const CidrRule& rule : allowed_.cidrs) {
    rules += Cat("ip daddr ", rule.range.Format(), " ip daddr != ", plan_->range.Format());
    for (const Cidr& range : rule.except) rules += Cat(" ip daddr != ", range.Format());
    rules += Cat(rule.outside_found ? " ip daddr != @cluster" : "", NftProtocols(rule.ports),
                 " accept\n");
  }
  return rules + "goto explain\n";
}

}  // namespace ramet::husk
