#include "shim/husk/policy/addresses.h"

#include <arpa/inet.h>

#include <algorithm>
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

constexpr std::array kPrivate{"10.0.0.0/8",    "172.16.0.0/12", "192.168.0.0/16",
                              "100.64.0.0/10", "192.0.0.0/24",  "198.18.0.0/15"};

Result<> AppendRanges(const auto& texts, std::vector<Cidr>& ranges) {
  for (const auto& each : texts) {
    const std::string& text = each;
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

bool AnyContains(const std::vector<Cidr>& ranges, Address address) {
  return std::ranges::any_of(ranges, [&](const Cidr& range) { return range.Contains(address); });
}

Result<AddressPlan> AddressPlan::Create(const proxy::Plan& given) {
  AddressPlan plan{.range = TRY(Cidr::Parse(given.guest_cidr()).In("guest range"))};
  // A wider one would have more slots than fit in an interface's name.
  if (plan.range.length < 13 || plan.range.length > 26) {
    return Fail("the guest range ", given.guest_cidr(), " must be from a /13 to a /26");
  }
  plan.closed.push_back(plan.range);
  TRY(AppendRanges(kAlwaysClosed, plan.closed));
  TRY(AppendRanges(given.blocked_cidrs(), plan.closed).In("blocked range"));
  for (const Address address : given.node_addresses()) plan.node.push_back({address});

  std::vector<Cidr> stated, found;
  TRY(AppendRanges(given.cluster_cidrs(), stated).In("cluster range"));
  plan.cluster_was_given = !stated.empty();
  plan.not_public = stated;
  TRY(AppendRanges(kPrivate, plan.not_public));
  plan.cluster = plan.cluster_was_given ? stated : plan.not_public;

  plan.knows_cluster = given.has_settings();
  TRY(AppendRanges(given.settings().cluster_cidrs(), found).In("a range of the cluster's"));
  // A range then comes before those within it.
  std::ranges::sort(found);
  for (const Cidr& range : found) {
    const auto holds_it = [&](const Cidr& other) { return other.Contains(range); };
    if (std::ranges::any_of(stated, holds_it)) continue;
    if (plan.found.empty() || !holds_it(plan.found.back())) plan.found.push_back(range);
  }
  for (const auto& limit : given.settings().limits()) plan.limits[limit.ns()] = limit.text();
  return plan;
}

bool AddressPlan::IsClosed(Address address) const {
  return AnyContains(closed, address) || AnyContains(node, address);
}

bool AddressPlan::InCluster(Address address) const {
  return AnyContains(cluster, address) || AnyContains(found, address);
}

bool AddressPlan::IsPublic(Address address) const {
  return !AnyContains(not_public, address) && !AnyContains(found, address);
}

std::string_view AddressPlan::LimitOf(const std::string& ns) const {
  for (const std::string& key : {ns, std::string()}) {
    if (const auto limit = limits.find(key); limit != limits.end()) return limit->second;
  }
  return "unlimited";
}

std::string AddressPlan::Clash() const {
  for (const std::vector<Cidr>* ranges : {&node, &found, &cluster}) {
    if (ranges == &cluster && !cluster_was_given) break;
    for (const Cidr& other : *ranges) {
      if (!other.Contains(range) && !range.Contains(other)) continue;
      return Cat("the guest range ", range.Format(), " overlaps the cluster's ", other.Format(),
                 ", so guests can't reach what is in both; set husk.guestCIDR to a free range");
    }
  }
  return "";
}

std::string MacOf(Address address) {
  const uint32_t bytes = htonl(address);
  return Cat("\x02\x72", std::string_view(reinterpret_cast<const char*>(&bytes), sizeof bytes));
}

}  // namespace ramet::husk
