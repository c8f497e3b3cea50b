#include "shim/husk/network/addresses.h"

#include <arpa/inet.h>

#include <array>
#include <charconv>

namespace ramet::husk {
namespace {

constexpr std::array kAlwaysClosed{
    "0.0.0.0/8",          "127.0.0.0/8",
    "169.254.0.0/16",      // Link-local, with most clouds' metadata services.
    "100.100.100.200/32",  // Alibaba's metadata service.
    "168.63.129.16/32",    // Azure's platform services.
    "192.0.0.192/32",      // Oracle's older metadata service.
    "224.0.0.0/3",         // Multicast, reserved and broadcast.
};

Result<> AppendRanges(const std::vector<std::string>& texts, std::vector<Cidr>& ranges) {
  for (const std::string& text : texts) {
    // All of IPv6 is closed already, so a dual-stack cluster's ranges can be given as they are.
    in6_addr unused{};
    if (inet_pton(AF_INET6, text.substr(0, text.find('/')).c_str(), &unused) == 1) continue;
    ranges.push_back(TRY(Cidr::Parse(text)));
  }
  return {};
}

}  // namespace

std::string FormatAddress(Address address) {
  return Cat(address >> 24, '.', address >> 16 & 255, '.', address >> 8 & 255, '.', address & 255);
}

sockaddr_in SocketAddress(Address address, uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(address)}};
}

Result<Cidr> Cidr::Parse(const std::string& text) {
  const size_t slash = text.find('/');
  Cidr cidr;
  in_addr address{};
  bool valid = text.find('\0') == std::string::npos &&
               inet_pton(AF_INET, text.substr(0, slash).c_str(), &address) == 1;
  if (slash != std::string::npos) {
    const char* end = text.data() + text.size();
    const auto [rest, error] = std::from_chars(text.data() + slash + 1, end, cidr.length);
    valid = valid && error == std::errc() && rest == end && cidr.length <= 32;
  }
  if (!valid) {
    return Error{Cat('"', Printable(text, 80), "\" is not an IPv4 range like 192.0.2.0/24"),
                 EINVAL};
  }
  cidr.base = ntohl(address.s_addr) & ~(cidr.size() - 1);
  return cidr;
}

Result<AddressPlan> AddressPlan::Create(const std::string& guest_cidr,
                                        const std::vector<std::string>& cluster_cidrs,
                                        const std::vector<std::string>& blocked_cidrs) {
  AddressPlan plan{.range = TRY(Cidr::Parse(guest_cidr).In("guest range"))};
  // A wider one would have more slots than fit in an interface's name.
  if (plan.range.length < 13 || plan.range.length > 26) {
    return Fail("the guest range ", guest_cidr, " must be from a /13 to a /26");
  }
  plan.closed.push_back(plan.range);
  TRY(AppendRanges({kAlwaysClosed.begin(), kAlwaysClosed.end()}, plan.closed));
  TRY(AppendRanges(blocked_cidrs, plan.closed).In("blocked range"));
  TRY(AppendRanges(cluster_cidrs, plan.cluster).In("cluster range"));
  return plan;
}

std::string MacOf(Address address) {
  const uint32_t bytes = htonl(address);
  return Cat("\x02\x72", std::string_view(reinterpret_cast<const char*>(&bytes), sizeof bytes));
}

}  // namespace ramet::husk
