// Which names one guest has looked up, and what it was told. Each guest has its own, so that no
// other can push a name out or put one in.
#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "shim/husk/policy/addresses.h"

namespace ramet::husk::proxy {

using NamedAddresses = std::deque<std::pair<std::string, Address>>;

// The stand-in addresses of the names that it has found through wildcards, or been refused.
class WildcardNames {
 public:
  explicit WildcardNames(Cidr range) : range_(range) {}

  // Returns the name's stand-in address. If there are then too many names, forgets the one that was
  // asked for longest ago.
  Address Place(const std::string& name);
  // Empty if there is none.
  std::string NameAt(Address address) const;

 private:
  Cidr range_;
  NamedAddresses entries_;
};

// The latest real addresses that it has been given.
class DirectNames {
 public:
  void Add(const std::string& name, Address address);
  // The latest, or empty.
  std::string NameAt(Address address) const;
  // Forgets the names that pass the test, and returns their addresses.
  std::vector<Address> Withdraw(const std::function<bool(const std::string&)>& test);

 private:
  NamedAddresses entries_;
};

}  // namespace ramet::husk::proxy
