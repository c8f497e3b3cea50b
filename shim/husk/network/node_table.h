// Ramet's one nftables table in the node's namespace, `ip ramet`. It is written with libnftnl,
// which reads nothing: libnftables first reads every table, and can crash on one that a later nft
// wrote.
#pragma once

#include <string>
#include <vector>

#include "lib/base/fd.h"
#include "shim/husk/policy/addresses.h"

namespace ramet::husk {

struct NodeTable {
  // In one transaction, in place of any that is there.
  Result<> Install() const;
  // The table "ramet" of that family, such as NFPROTO_IPV4. It needn't be there.
  static Result<> Delete(int family);

  // Where guests' packets come from.
  std::string link;
  Address source = 0;
  uid_t proxy_uid = 0;
  std::vector<Cidr> closed;
};

// A socket that becomes readable on every change to nftables.
Result<Fd> WatchNftables();
// Reads all that has come on that socket. Returns false only if it is certain that the table is
// still there.
bool MayHaveLostTable(const Fd& watch);

}  // namespace ramet::husk
