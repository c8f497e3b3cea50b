#include "shim/husk/network/enforcer.h"

#include "lib/base/log.h"
#include "shim/husk/network/challenge.h"
#include "shim/husk/network/netfilter.h"

namespace ramet::husk {

std::shared_ptr<const AddressPlan> Enforcer::plan() const { return plan_.load(); }

proxy::Reply Enforcer::Send(const proxy::Request& request) const {
  return proxy_ != nullptr ? proxy_->Send(request) : proxy::Reply();
}

Result<> Enforcer::ChangePlan(const std::function<void(proxy::Plan&)>& change) {
  const std::scoped_lock lock(mutex_);
  proxy::Request request;
  proxy::Plan& next = *request.mutable_plan() = given_;
  change(next);
  if (in_force_ && next.SerializeAsString() == given_.SerializeAsString()) return {};
  const auto plan = std::make_shared<const AddressPlan>(TRY(AddressPlan::Create(next)));
  Policies policies;
  for (const auto& [address, guest] : guests_) {
    if (guest.egress().rules().empty()) continue;
    policies.emplace(address, TRY(Policy::Create(plan, guest.ns(), guest.egress())));
  }
  const std::shared_ptr<const AddressPlan> before = plan_.exchange(plan);
  if (const std::string clash = plan->Clash();
      !clash.empty() && (!before || before->Clash() != clash))
    LogWarning(clash);

  given_ = next;
  in_force_ = false;
  request.set_wants_reply(true);
  const proxy::Reply reply = Send(request);
  TRY(firewall_.SetRanges(*plan));
  for (const auto& [address, policy] : policies) TRY(firewall_.Set(address, policy.NftRules()));
  TRY(CutFlows(policies, reply));
  in_force_ = true;
  return {};
}

Result<> Enforcer::Set(Address address, const proxy::Guest& guest) {
  std::unique_lock lock(mutex_);
  const auto before = guests_.find(address);
  const bool had_rules = before != guests_.end() && !before->second.egress().rules().empty();
  const bool is_change = had_rules && before->second.egress().SerializeAsString() !=
                                          guest.egress().SerializeAsString();
  const Policies policy{{address, TRY(Policy::Create(plan(), guest.ns(), guest.egress()))}};
  TRY(firewall_.Set(address, policy.at(address).NftRules()));
  guests_[address] = guest;

  proxy::Request request;
  request.set_address(address);
  *request.mutable_guest() = guest;
  // A start doesn't wait for the proxy.
  request.set_wants_reply(had_rules);
  const proxy::Reply reply = Send(request);
  lock.unlock();
  return is_change ? CutFlows(policy, reply) : Result<>();
}

Result<> Enforcer::Forget(Address address) {
  const std::scoped_lock lock(mutex_);
  if (guests_.erase(address) == 0) return {};
  proxy::Request request;
  request.set_address(address);
  request.set_forget(true);
  Send(request);
  return firewall_.Set(address, "");
}

void Enforcer::Recheck() {
  const std::scoped_lock lock(mutex_);
  in_force_ = false;
}

// New rules stop what a guest sends. Deleting the conntrack entries stops what is sent to it, and
// has its next packet reset, which a challenge then draws from it.
Result<> Enforcer::CutFlows(const Policies& policies, const proxy::Reply& reply) const {
  if (policies.empty()) return {};
  std::set<std::pair<Address, Address>> withdrawn;
  for (const auto& route : reply.withdrawn()) withdrawn.emplace(route.guest(), route.server());
  const Cidr own = plan()->range;
  const auto inside = TRY(namespace_.Enter());
  std::vector<Flow> cut;
  TRY(DeleteFlows([&](const Flow& flow) {
    const auto policy = policies.find(flow.source);
    if (policy == policies.end() || own.Contains(flow.destination)) return false;
    const bool forbidden = withdrawn.contains({flow.source, flow.destination}) ||
                           !policy->second.AllowsAddress(flow.destination, flow.port);
    if (forbidden) cut.push_back(flow);
    return forbidden;
  }));
  return Challenge(cut);
}

}  // namespace ramet::husk
