// What one guest's egress rules allow, as answers for the proxy and as rules for nftables.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "shim/husk/policy/rules.h"

namespace ramet::husk {

// The firewall's mark on a connection by address that the proxy is to look at.
inline constexpr int kScreenMark = 1;
// Its mark on one that is refused, and goes to the proxy only to be told why.
inline constexpr int kRefusedMark = 2;

// Immutable. Names given to it are canonical. Without a port, each question is about any port.
class Policy {
 public:
  using Port = std::optional<uint16_t>;

  // A bad rule gives EINVAL.
  static Result<Policy> Create(std::shared_ptr<const AddressPlan> plan, const std::string& ns,
                               const Egress& egress);

  bool AllowsNothing() const { return allowed_.hosts.empty() && allowed_.cidrs.empty(); }
  bool AllowsName(std::string_view name, Port port = {}) const;
  bool DeniesName(std::string_view name, Port port = {}) const;
  // Whether the guest is told the name's own addresses, and not a stand-in.
  bool ResolvesDirectly(std::string_view name) const;
  // Whether the guest may send there. Port 0 is for a protocol that has no ports.
  bool AllowsAddress(Address address, Port port) const;
  // Whether the name may lead to an address that it has resolved to.
  bool AllowsTarget(std::string_view name, Address address, Port port) const;
  // Those to set on a request to that host.
  std::vector<Egress::Header> Headers(std::string_view name, uint16_t port, bool tls) const;

  // Says why its name or its address is refused, and by which rule it wouldn't be.
  void Explain(Decision& refusal) const;

  // The stand-in address of each name that is listed in full. It comes from the name's hash, so
  // an answer that a process has cached holds in its forks and after the husk restarts.
  const std::map<std::string, Address>& exact_names() const { return exact_names_; }

  // The body of a chain that accepts what is allowed, and sends the rest to the ruleset's chain
  // `explain`. The ruleset has refused closed ranges before it. Empty if nothing is allowed.
  std::string NftRules() const;

 private:
  explicit Policy(std::shared_ptr<const AddressPlan> plan) : plan_(std::move(plan)) {}
  Result<> PlaceExactNames();
  bool DeniesAddress(Address address, Port port) const;
  bool Lists(const Rules& rules, Address address, Port port) const;
  std::string NftNameRules() const;

  std::shared_ptr<const AddressPlan> plan_;
  // As the guest has them, and as far as its namespace's limit lets them go.
  Rules own_;
  Rules allowed_;
  Rules denied_;
  std::string limit_problem_;
  std::map<std::string, Address> exact_names_;
};

// The first address from the name's hash on that isn't `taken`.
Address FindStandIn(Cidr range, std::string_view name, const std::function<bool(Address)>& taken);

}  // namespace ramet::husk
