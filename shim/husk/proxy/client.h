// One guest, as the proxy knows it.
#pragma once

#include <condition_variable>
#include <mutex>

#include "shim/husk/policy/policy.h"
#include "shim/husk/proxy/decisions.h"
#include "shim/husk/proxy/names.h"

namespace ramet::husk::proxy {

// Its methods are thread-safe. Its public fields belong to the thread that serves all guests.
class Client {
 public:
  Client(Cidr wildcard_names, NodeLog& log) : wildcards(wildcard_names), node_log_(log) {}

  void Update(const Guest& guest, Policy policy);
  Guest guest() const;
  std::shared_ptr<const Policy> policy() const;
  // Those with an answer for each of the headers. They follow a guest's start, or a husk's, by a
  // moment, so it waits for them.
  Result<Credentials> AwaitCredentials(const std::vector<Egress::Header>& headers,
                                       Deadline deadline) const;

  void Record(Decision decision);
  // Records and returns why the rules refuse it.
  Decision Refuse(Decision decision);
  Decisions decisions() const;

  // The name that a stand-in address stands for, or empty.
  std::string NameAt(Address stand_in) const;

  WildcardNames wildcards;
  DirectNames direct;
  size_t lookups = 0;
  size_t connections = 0;

 private:
  NodeLog& node_log_;
  mutable std::mutex mutex_;  // Guards the rest.
  mutable std::condition_variable updated_;
  Guest guest_;
  std::shared_ptr<const Policy> policy_;
  GuestLog log_;
};

using ClientPtr = std::shared_ptr<Client>;

}  // namespace ramet::husk::proxy
