#include "shim/vmm/devices/net.h"

#include <linux/if_tun.h>
#include <linux/virtio_ids.h>
#include <sys/ioctl.h>

#include <array>
#include <climits>

namespace ramet::vmm {
namespace {

// An uncut frame fills up to 43 of Linux's buffers.
constexpr uint16_t kNetQueueSize = 256;
// Ethernet's, and IPv4's and TCP's with all their options.
constexpr size_t kMaxHeadersBytes = 14 + 60 + 60;

}  // namespace

Result<> Net::OffloadTap(const Fd& tap) {
  if (ioctl(tap.get(), TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4) < 0) return Errno("set up the tap");
  return {};
}

DeviceInfo Net::Info() const { return {VIRTIO_ID_NET, kFeatures, {kNetQueueSize, kNetQueueSize}}; }

void Net::SetFeatures(uint64_t features) {
  features_ = features;
  if (!Has(kReceiveChecksum | kReceiveTcp4) && std::exchange(tap_offloads_, false)) {
    ioctl(tap_.get(), TUNSETOFFLOAD, 0);
  }
}

Result<> Net::Process(std::span<Virtqueue> queues) {
  TRY(Transmit(queues[kSendQueue]));
  return Receive(queues[0]);
}

Result<> Net::Transmit(Virtqueue& queue) {
  return Drain(queue, [&](const Chain& chain) -> Result<uint32_t> {
    if (regulator_.Throttle(regulator_.sent())) return Deferred();
    Send(chain.readable);
    return 0;
  });
}

void Net::Send(const Scatter& request) {
  NetHeader asked;
  if (!request.Read(&asked, sizeof asked)) return;
  if (!Has(kSendChecksum)) asked = {};
  const size_t size = request.size() - sizeof asked;
  const bool uncut = asked.segmentation != 0;
  if (size > (uncut ? kMaxUncutFrameBytes : kMaxFrameBytes)) return;

  // The guest can change its memory at any time, so all that is checked is sent from this copy.
  std::array<uint8_t, kMaxFrameBytes> copy;
  const std::span start(copy.data(), std::min(size, uncut ? kMaxHeadersBytes + 1 : copy.size()));
  request.Part(sizeof asked, start.size()).Read(start.data(), start.size());
  std::optional<NetHeader> header = NetHeader();
  if (uncut) {
    if (!Has(kSendTcp4) || asked.segmentation != NetHeader::kTcp4) return;
    header = SegmentationHeader(start, size, asked.segment_bytes);
    if (!header) return;
  } else if ((asked.flags & NetHeader::kNeedsChecksum) != 0 && !FinishChecksum(asked, start)) {
    return;
  }

  const Scatter rest = request.Part(sizeof asked + start.size());
  packet_.assign({{&*header, sizeof asked}, {start.data(), start.size()}});
  packet_.insert(packet_.end(), rest.pieces().begin(), rest.pieces().end());
  std::ignore = writev(tap_.get(), packet_.data(), static_cast<int>(packet_.size()));
  regulator_.Charge(regulator_.sent(), WireBytes(*header, size));
}

Result<> Net::Receive(Virtqueue& queue) {
  NetHeader header;
  // Each way out leaves a wake-up due: the timer, the guest's next buffer, or the tap's next
  // packet.
  while (tap_readable_ && !regulator_.Throttle(regulator_.received())) {
    packet_.assign({{&header, sizeof header}});
    if (!TRY(GatherBuffers(queue, packet_))) break;
    const ssize_t size = readv(tap_.get(), packet_.data(), static_cast<int>(packet_.size()));
    tap_readable_ = size > 0;
    if (std::cmp_less(size, sizeof header)) continue;
    regulator_.Charge(regulator_.received(), size - sizeof header);
    Deliver(queue, header, size);
  }
  return {};
}

Result<bool> Net::GatherBuffers(Virtqueue& queue, std::vector<iovec>& room) const {
  const size_t wanted = sizeof(NetHeader) + (tap_offloads_ ? kMaxUncutFrameBytes : kMaxFrameBytes);
  const size_t most = Has(kMergeBuffers) ? queue.state().size() : 1;
  for (size_t count = queue.peeked().size(); count < most && queue.peeked_room() < wanted;
       ++count) {
    if (TRY(queue.Peek(count)) == nullptr) return false;
  }
  for (const Chain& chain : queue.peeked()) {
    if (chain.writable.size() < sizeof(NetHeader)) return Fail("a network buffer is too small");
    for (const iovec& piece : chain.writable.pieces()) room.push_back(piece);
  }
  if (room.size() > IOV_MAX) return Fail("a packet's buffers are in too many pieces");
  // The header goes to the VMM's own memory first.
  auto piece = room.begin() + 1;
  for (size_t left = sizeof(NetHeader); left > 0; ++piece) {
    const size_t part = std::min(left, piece->iov_len);
    *piece = {static_cast<char*>(piece->iov_base) + part, piece->iov_len - part};
    left -= part;
  }
  return true;
}

void Net::Deliver(Virtqueue& queue, NetHeader header, size_t size) const {
  if (!Has(kReceiveChecksum | kReceiveTcp4)) {
    // It was in the tap before the driver declined the offloads.
    if ((header.flags & NetHeader::kNeedsChecksum) != 0 || header.segmentation != 0) return;
    header = {};
  }
  header.buffers = 0;
  size_t held = 0;
  for (auto chain = queue.peeked().begin(); held < size; ++chain, ++header.buffers)
    held += chain->writable.size();
  queue.peeked().front().writable.Write(&header, sizeof header);
  while (size > 0) {
    const size_t part = std::min(size, queue.peeked().front().writable.size());
    queue.Complete(part);
    size -= part;
  }
}

}  // namespace ramet::vmm
