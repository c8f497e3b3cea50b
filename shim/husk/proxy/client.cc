#include "shim/husk/proxy/client.h"

#include <algorithm>

namespace ramet::husk::proxy {

void Client::Update(const Guest& guest, Policy policy) {
  const std::scoped_lock lock(mutex_);
  guest_ = guest;
  policy_ = std::make_shared<const Policy>(std::move(policy));
  updated_.notify_all();
}

Guest Client::guest() const {
  const std::scoped_lock lock(mutex_);
  return guest_;
}

std::shared_ptr<const Policy> Client::policy() const {
  const std::scoped_lock lock(mutex_);
  return policy_;
}

Result<Credentials> Client::AwaitCredentials(const std::vector<Egress::Header>& headers,
                                             Deadline deadline) const {
  const auto is_answered = [&](const Egress::Header& header) {
    return std::ranges::any_of(guest_.credentials().values(), [&](const Credentials::Value& value) {
      return value.secret() == header.secret() && value.key() == header.key();
    });
  };
  std::unique_lock lock(mutex_);
  if (!updated_.wait_until(lock, deadline,
                           [&] { return std::ranges::all_of(headers, is_answered); })) {
    return Fail("the operator has not given this node the credentials yet");
  }
  return guest_.credentials();
}

void Client::Record(Decision decision) {
  const std::scoped_lock lock(mutex_);
  if (guest_.headers_withheld() && decision.verdict() == Decision::ALLOWED &&
      decision.protocol() == "tcp" && !decision.name().empty()) {
    decision.set_reason("without its source's headers, which need secretInheritance: inherit");
  }
  node_log_.Count(decision);
  if (log_.Add(decision)) node_log_.Write(guest_, decision);
}

Decision Client::Refuse(Decision decision) {
  policy()->Explain(decision);
  Record(decision);
  return decision;
}

Decisions Client::decisions() const {
  const std::scoped_lock lock(mutex_);
  return log_.List();
}

std::string Client::NameAt(Address stand_in) const {
  const std::shared_ptr<const Policy> rules = policy();
  for (const auto& [name, address] : rules->exact_names()) {
    if (address == stand_in) return name;
  }
  return wildcards.NameAt(stand_in);
}

}  // namespace ramet::husk::proxy
