// IPv4 addresses, in host byte order, and what each range means to a guest.
#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/result.h"
#include "proto/proxy.pb.h"

namespace ramet::husk {

using Address = uint32_t;

std::string FormatAddress(Address address);
sockaddr_in SocketAddress(Address address, uint16_t port);

struct Cidr {
  // A bare address is a /32. Bits beyond the prefix are cleared.
  static Result<Cidr> Parse(const std::string& text);

  uint64_t size() const { return uint64_t{1} << (32 - length); }
  bool Contains(Address address) const { return address >= base && address - base < size(); }
  bool Contains(const Cidr& other) const { return length <= other.length && Contains(other.base); }
  // The lower (0) or upper (1) half.
  Cidr Half(uint32_t which) const { return {base | which << (31 - length), length + 1}; }
  std::string Format() const { return Cat(FormatAddress(base), '/', length); }

  auto operator<=>(const Cidr&) const = default;

  Address base = 0;
  uint32_t length = 32;
};

bool AnyContains(const std::vector<Cidr>& ranges, Address address);

// The lower half of the guest range is a /30 for each slot, which is one VM's network. The upper
// half is stand-in addresses for host names: the node's DNS server hands them out, and they all
// lead to the proxy.
struct AddressPlan {
  static Result<AddressPlan> Create(const proxy::Plan& given);

  Cidr taps() const { return range.Half(0); }
  Cidr names() const { return range.Half(1); }
  Cidr exact_names() const { return names().Half(0); }
  Cidr wildcard_names() const { return names().Half(1); }

  uint32_t slots() const { return taps().size() / 4; }
  Address Gateway(uint32_t slot) const { return range.base + 4 * slot + 1; }
  Address Guest(uint32_t slot) const { return range.base + 4 * slot + 2; }
  // `address` is in taps().
  uint32_t Slot(Address address) const { return (address - range.base) / 4; }

  // Whether no rule can open it.
  bool IsClosed(Address address) const;
  // Whether only a CIDR rule that lies within its range opens it.
  bool InCluster(Address address) const;
  bool IsPublic(Address address) const;
  // What an administrator lets the namespace open, for ParseLimit, or "unlimited".
  std::string_view LimitOf(const std::string& ns) const;
  // Says what else has addresses in the guest range, if anything does.
  std::string Clash() const;

  Cidr range;
  std::vector<Cidr> closed;
  // The node's own addresses.
  std::vector<Cidr> node;
  // The cluster's ranges as the husk's flags give them. Without any, pods may have any private
  // address, so these are all private ranges.
  std::vector<Cidr> cluster;
  bool cluster_was_given = false;
  // Those and all private ranges.
  std::vector<Cidr> not_public;
  // What else the operator has found of the cluster. None overlap.
  std::vector<Cidr> found;
  bool knows_cluster = false;
  std::map<std::string, std::string> limits;
};

// A tap's name is this prefix, followed by its slot.
inline constexpr std::string_view kTapPrefix = "ramet-tap";

// Six bytes, locally administered, and as unique as the address is.
std::string MacOf(Address address);

}  // namespace ramet::husk
