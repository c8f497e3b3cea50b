// Interfaces and routes, in the calling thread's network namespace. All of these are thread-safe.
#pragma once

#include <string>
#include <vector>

#include "lib/base/fd.h"
#include "shim/husk/policy/addresses.h"

namespace ramet::husk {

// The kernel uses an address of the link's scope for nothing that goes beyond it.
enum class Scope { kGlobal, kLink };

struct Link {
  std::string name;
  std::vector<Address> addresses;
};

// A name can come more than once.
Result<std::vector<Link>> ListLinks();
bool HasLink(const std::string& name);
Result<bool> IsUp(const std::string& name);

// It fails with EBUSY if the name is taken.
Result<Fd> MakeTap(const std::string& name);
// `peer_namespace` is a descriptor.
Result<> MakeVethPair(const std::string& name, const std::string& peer, int peer_namespace);
// With `address` in a /30, unless that is zero. It may be up already.
Result<> BringUp(const std::string& name, Address address, Scope scope = Scope::kGlobal);
// It arrives down, and with no address.
Result<> MoveLink(const std::string& name, int to_namespace);
// It succeeds if there is none.
Result<> DeleteLink(const std::string& name);

Result<> SetRoute(Cidr to, Address via);

}  // namespace ramet::husk
