// Holds the firewall and the proxy to the same rules, as guests' own and the node's plan change.
#pragma once

#include "shim/husk/network/proxy_link.h"
#include "shim/husk/policy/policy.h"

namespace ramet::husk {

// Each change cuts the connections that it forbids. Thread-safe.
class Enforcer {
 public:
  // The first three outlive it. `link` can be null.
  Enforcer(const NetNamespace& guests, Firewall& firewall, ProxyLink* link, proxy::Plan plan)
      : namespace_(guests), firewall_(firewall), proxy_(link), given_(std::move(plan)) {}

  // Comes first. After EINVAL the plan is as it was.
  Result<> ChangePlan(const std::function<void(proxy::Plan&)>& change);
  Result<> Set(Address address, const proxy::Guest& guest);
  Result<> Forget(Address address);
  // Has the next ChangePlan cut all that is forbidden, even if it changes nothing.
  void Recheck();

  std::shared_ptr<const AddressPlan> plan() const;
  proxy::Reply Send(const proxy::Request& request) const;

 private:
  using Policies = std::map<Address, Policy>;

  Result<> CutFlows(const Policies& policies, const proxy::Reply& reply) const;

  const NetNamespace& namespace_;
  Firewall& firewall_;
  ProxyLink* const proxy_;

  std::mutex mutex_;  // Guards the next three, and is held throughout a change.
  proxy::Plan given_;
  // Whether the firewall has all of it.
  bool in_force_ = false;
  std::map<Address, proxy::Guest> guests_;
  std::atomic<std::shared_ptr<const AddressPlan>> plan_;
};

}  // namespace ramet::husk
