#include "shim/vmm/devices/offload.h"

#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>

#include <cstring>

namespace ramet::vmm {
namespace {

// The least that Linux's TCP puts in a segment.
constexpr uint16_t kMinSegmentBytes = 8;

template <typename T>
std::optional<T> ReadAt(std::span<const uint8_t> bytes, size_t offset) {
  if (offset + sizeof(T) > bytes.size()) return std::nullopt;
  T value{};
  std::memcpy(&value, &bytes[offset], sizeof value);
  return value;
}

}  // namespace

// RFC 1071. The sum is the same in either byte order.
bool FinishChecksum(const NetHeader& asked, std::span<uint8_t> frame) {
  const size_t field = size_t{asked.checksum_start} + asked.checksum_offset;
  if (field + sizeof(uint16_t) > frame.size()) return false;
  uint64_t sum = 0;
  uint32_t word = 0;
  std::span<const uint8_t> rest = frame.subspan(asked.checksum_start);
  for (; rest.size() > sizeof word; rest = rest.subspan(sizeof word)) {
    std::memcpy(&word, rest.data(), sizeof word);
    sum += word;
  }
  word = 0;
  std::memcpy(&word, rest.data(), rest.size());
  sum += word;
  while (sum > UINT16_MAX) sum = (sum & UINT16_MAX) + (sum >> 16);
  // To UDP, zero would mean that there is none.
  const auto checksum = static_cast<uint16_t>(sum == UINT16_MAX ? sum : ~sum);
  std::memcpy(&frame[field], &checksum, sizeof checksum);
  return true;
}

std::optional<NetHeader> SegmentationHeader(std::span<const uint8_t> start, size_t size,
                                            uint16_t segment_bytes) {
  const auto ethernet = ReadAt<ether_header>(start, 0);
  const auto ip = ReadAt<iphdr>(start, ETH_HLEN);
  if (!ethernet || !ip || ntohs(ethernet->ether_type) != ETHERTYPE_IP || ip->version != 4 ||
      ip->ihl < sizeof(iphdr) / 4 || ip->protocol != IPPROTO_TCP ||
      (ntohs(ip->frag_off) & (IP_MF | IP_OFFMASK)) != 0 || ntohs(ip->tot_len) != size - ETH_HLEN) {
    return std::nullopt;
  }
  const auto tcp_start = static_cast<uint16_t>(ETH_HLEN + 4 * ip->ihl);
  const auto tcp = ReadAt<tcphdr>(start, tcp_start);
  if (!tcp || tcp->doff < sizeof(tcphdr) / 4) return std::nullopt;
  const auto header_bytes = static_cast<uint16_t>(tcp_start + 4 * tcp->doff);
  if (header_bytes >= start.size() || segment_bytes < kMinSegmentBytes ||
      segment_bytes > kMaxFrameBytes - header_bytes) {
    return std::nullopt;
  }
  return NetHeader{.flags = NetHeader::kNeedsChecksum,
                   .segmentation = NetHeader::kTcp4,
                   .header_bytes = header_bytes,
                   .segment_bytes = segment_bytes,
                   .checksum_start = tcp_start,
                   .checksum_offset = offsetof(tcphdr, check)};
}

size_t WireBytes(const NetHeader& header, size_t size) {
  if (header.segmentation == 0) return size;
  return size + (size - header.header_bytes - 1) / header.segment_bytes * header.header_bytes;
}

}  // namespace ramet::vmm
