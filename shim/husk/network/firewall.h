// The nftables table `inet ramet`. It outlives the husk, so it holds while none runs, and it is
// put back if something else removes it, as `nft flush ruleset` does.
//
// Its rules are the same for every tap. Only a guest that is allowed something has an entry of its
// own, in a map that leads to a chain shared by all guests with the same rules.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "lib/base/fd.h"
#include "lib/base/time.h"
#include "shim/husk/network/addresses.h"

struct nft_ctx;

namespace ramet::husk {

// Where the node's DNS server and proxy listen, on sockets with IP_TRANSPARENT.
struct ServicePorts {
  uint16_t dns = 0;
  uint16_t proxy = 0;
};

// Every change is one transaction. Even so a packet can miss an element or a table that is being
// replaced, so what stays the same is left in place. Thread-safe.
class Firewall {
 public:
  // Guests keep the rules that the last husk gave them, until DropInherited.
  static Result<std::unique_ptr<Firewall>> Create(const AddressPlan& plan, ServicePorts ports);
  ~Firewall();

  // `rules` is Policy::NftRules.
  Result<> Set(Address guest, const std::string& rules);
  // As Network::SetDeadline.
  Result<> SetDeadline(Address guest, Deadline deadline);
  // Removes the rules and deadlines that the last husk left, and that this one hasn't set again.
  Result<> DropInherited();
  // Removes the table for good. Only one thread may call it.
  Result<> Remove();

 private:
  struct Chain {
    std::string name;
    size_t guests = 0;
  };
  // Keyed by the text of their rules.
  using Chains = std::map<std::string, Chain>;

  explicit Firewall(std::string ruleset);
  void WatchTable(const Fd& watch);
  void StopWatching();
  // These need the lock.
  Result<> Rebuild();
  // Runs an nft script, and returns its output.
  Result<std::string> Run(const std::string& script);

  const std::string ruleset_;
  Fd stop_;
  std::thread watcher_;

  std::mutex mutex_;  // Guards the rest.
  std::unique_ptr<nft_ctx, void (*)(nft_ctx*)> context_;
  Chains chains_;
  std::map<Address, Chains::iterator> guests_;
  std::map<Address, Deadline> deadlines_;
  bool has_inherited_ = false;
};

}  // namespace ramet::husk
