#include "shim/husk/proxy/names.h"

#include <algorithm>

#include "shim/husk/policy/policy.h"

namespace ramet::husk::proxy {
namespace {

constexpr size_t kMaxNames = 1024;

std::string LatestAt(const NamedAddresses& entries, Address address) {
  const auto found = std::ranges::find(entries.rbegin(), entries.rend(), address,
                                       &NamedAddresses::value_type::second);
  return found == entries.rend() ? "" : found->first;
}

}  // namespace

Address WildcardNames::Place(const std::string& name) {
  const auto found = std::ranges::find(entries_, name, &NamedAddresses::value_type::first);
  Address address = 0;
  if (found != entries_.end()) {
    address = found->second;
    entries_.erase(found);
  } else {
    if (entries_.size() >= std::min(kMaxNames, range_.size() / 2)) entries_.pop_front();
    address = FindStandIn(range_, name, [&](Address each) { return !NameAt(each).empty(); });
  }
  entries_.emplace_back(name, address);
  return address;
}

std::string WildcardNames::NameAt(Address address) const { return LatestAt(entries_, address); }

void DirectNames::Add(const std::string& name, Address address) {
  std::erase(entries_, std::pair(name, address));
  if (entries_.size() >= kMaxNames) entries_.pop_front();
  entries_.emplace_back(name, address);
}

std::string DirectNames::NameAt(Address address) const { return LatestAt(entries_, address); }

std::vector<Address> DirectNames::Withdraw(const std::function<bool(const std::string&)>& test) {
  std::vector<Address> addresses;
  std::erase_if(entries_, [&](const auto& entry) {
    const bool goes = test(entry.first);
    if (goes) addresses.push_back(entry.second);
    return goes;
  });
  return addresses;
}

}  // namespace ramet::husk::proxy
