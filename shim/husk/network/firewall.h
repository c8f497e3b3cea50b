// The nftables table `inet ramet` in the guests' network namespace. It outlives the husk, so it
// holds while none runs.
//
// Its rules are the same for every tap. Only a guest that is allowed something has an entry of its
// own, in a map that leads to a chain shared by all guests with the same rules.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "shim/husk/network/net_namespace.h"
#include "shim/husk/policy/addresses.h"

struct nft_ctx;

namespace ramet::husk {

// Where the proxy gets guests' queries and connections, and copies of the packets that are judged.
struct ServicePorts {
  uint16_t dns = 0;
  uint16_t proxy = 0;
  // Zero for no copies.
  uint16_t log_group = 0;
};

// Every change is one transaction. Even so a packet can miss an element or a table that is being
// replaced, so what stays the same is left in place. Thread-safe.
class Firewall {
 public:
  // Guests keep the rules that the last husk gave them, until DropInherited.
  static Result<std::unique_ptr<Firewall>> Create(const NetNamespace& guests,
                                                  const AddressPlan& plan, ServicePorts ports);

  // The node's addresses, and what has been found of the cluster's.
  Result<> SetRanges(const AddressPlan& plan);
  // For a guest whose tap has been moved here: its TCP connections that are under way go on.
  Result<> AdmitOldConnections(Address guest);
  // `rules` is Policy::NftRules.
  Result<> Set(Address guest, const std::string& rules);
  // As Network::SetDeadline.
  Result<> SetDeadline(Address guest, Deadline deadline);
  // Removes the rules and deadlines that the last husk left, and that this one hasn't set again.
  Result<> DropInherited();

 private:
  struct Chain {
    std::string name;
    size_t guests = 0;
  };
  // Keyed by the text of their rules.
  using Chains = std::map<std::string, Chain>;

  explicit Firewall(const NetNamespace& guests);
  // Runs an nft script, and returns its output. Needs the lock.
  Result<std::string> Run(const std::string& script);

  const NetNamespace& namespace_;
  std::mutex mutex_;  // Guards the rest.
  std::unique_ptr<nft_ctx, void (*)(nft_ctx*)> context_;
  // What those two sets hold, if that is known.
  std::optional<std::set<Cidr>> node_;
  std::optional<std::set<Cidr>> cluster_;
  Chains chains_;
  std::map<Address, Chains::iterator> guests_;
  std::map<Address, Deadline> deadlines_;
  bool has_inherited_ = false;
};

}  // namespace ramet::husk
