#include "shim/husk/network/challenge.h"

#include <linux/ip.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <bit>

namespace ramet::husk {
namespace {

struct Segment {
  iphdr ip;
  tcphdr tcp;
};

Segment SynAckTo(const Flow& flow) {
  Segment segment{};
  segment.ip.version = IPVERSION;
  segment.ip.ihl = sizeof(iphdr) / 4;
  segment.ip.ttl = IPDEFTTL;
  segment.ip.protocol = IPPROTO_TCP;
  segment.ip.saddr = htonl(flow.destination);
  segment.ip.daddr = htonl(flow.source);
  segment.tcp.source = htons(flow.port);
  segment.tcp.dest = htons(flow.source_port);
  segment.tcp.doff = sizeof(tcphdr) / 4;
  segment.tcp.syn = segment.tcp.ack = 1;

  // TCP's checksum covers all from the addresses on. The kernel fills in IP's.
  const auto words = std::bit_cast<std::array<uint16_t, sizeof segment / 2>>(segment);
  uint32_t sum = IPPROTO_TCP + sizeof(tcphdr);
  for (const uint16_t word : std::span(words).subspan(offsetof(iphdr, saddr) / 2))
    sum += ntohs(word);
  while (sum > UINT16_MAX) sum = (sum & UINT16_MAX) + (sum >> 16);
  segment.tcp.check = htons(static_cast<uint16_t>(~sum));
  return segment;
}

}  // namespace

Result<> Challenge(std::span<const Flow> flows) {
  const Fd raw(socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, IPPROTO_RAW));
  if (raw.get() < 0) return Errno("open a raw socket");
  for (const Flow& flow : flows) {
    if (flow.protocol != IPPROTO_TCP) continue;
    const Segment segment = SynAckTo(flow);
    const sockaddr_in guest = SocketAddress(flow.source, 0);
    // If this is lost, the connection is reset when the guest next sends.
    sendto(raw.get(), &segment, sizeof segment, 0, reinterpret_cast<const sockaddr*>(&guest),
           sizeof guest);
  }
  return {};
}

}  // namespace ramet::husk
