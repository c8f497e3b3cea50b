// Parsers for DNS queries, for the TLS ClientHello or HTTP request that starts a connection, and
// for the packets that the firewall logs. All input here is untrusted.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shim/husk/policy/addresses.h"

namespace ramet::husk::proxy {

struct DnsQuery {
  // What is unusable leads to IPv6, or round the proxy: AAAA, SVCB, HTTPS, ANY and other classes.
  enum Kind : uint8_t { kAddress, kUnusable, kOther };

  // The header and the question, which the reply repeats.
  std::string head;
  // Canonical, or empty if it is no host name.
  std::string name;
  uint16_t type = 0;
  Kind kind = kUnusable;
};

enum class DnsStatus : uint8_t { kOk = 0, kServerFailure = 2, kNoSuchName = 3 };

// Empty unless the packet is a standard query with one question.
std::optional<DnsQuery> ParseDnsQuery(std::string_view packet);
std::string DnsReply(const DnsQuery& query, DnsStatus status,
                     const std::vector<Address>& addresses = {});
// Another server's reply to the same question, as a reply to this query.
std::string ReaddressDnsReply(const DnsQuery& query, std::string_view reply);
// The reply if it fits in a datagram, and otherwise one that says to ask again over TCP.
std::string FitInDatagram(const DnsQuery& query, std::string reply);
// Removes the first message from what has come over TCP, if that is whole.
std::optional<std::string> TakeDnsMessage(std::string& stream);

// The first bytes that a client sends. They matter because one server may serve many hosts, and
// pick one by the name in them.
struct ClientPreface {
  enum class State : uint8_t { kIncomplete, kMalformed, kComplete };
  enum Protocol : uint8_t { kOther, kTls, kHttp };

  State state = State::kComplete;
  Protocol protocol = kOther;
  // From a TLS ClientHello or an HTTP/1 request, as sent but with no port. Other protocols have
  // none.
  std::vector<std::string> hosts;
};

ClientPreface ParseClientPreface(std::string_view bytes);
// Without its port.
std::string HostOf(std::string_view authority);
// Nothing if the target of a request is only a path.
std::optional<std::string> HostInTarget(std::string_view target);

struct Packet {
  Address source = 0;
  Address destination = 0;
  // tcp, udp, icmp, or else its number.
  std::string protocol;
  // Zero if it has none.
  uint16_t port = 0;
};

// From the beginning of an IPv4 packet.
std::optional<Packet> ParsePacket(std::string_view bytes);

}  // namespace ramet::husk::proxy
