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
// A frame of this size is likely to have more behind it.
constexpr size_t kStreamingBytes = 16 << 10;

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
  TRY(Transmit(queues[1]));
  return Receive(queues[0]);
}

Result<> Net::Transmit(Virtqueue& queue) {
  // A stream is left to the thread that serves the host. The guest goes on meanwhile, and adds to
  // the queue with no more exits.
  if (TRY(queue.Peek()) != nullptr && std::exchange(streaming_, false) && !regulator_.capturing()) {
    regulator_.RetryAt(Clock::now());
    return {};
  }
  return Drain(queue, [&](const Chain& chain) -> Result<uint32_t> {
    if (regulator_.Throttle(regulator_.sent())) return Deferred();
    Send(chain.readable);
    streaming_ |= chain.readable.size() >= kStreamingBytes;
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
    TRY(Deliver(queue, header, size));
  }
  return {};
}

Result<bool> Net::GatherBuffers(Virtqueue& queue, std::vector<iovec>& room) const {
  const size_t wanted = sizeof(NetHeader) + (tap_offloads_ ? kMaxUncutFrameBytes : kMaxFrameBytes);
  const size_t most = Has(kMergeBuffers) ? queue.state().size() : 1;
  size_t bytes = 0;
  for (size_t i = 0; i == 0 || (i < most && bytes < wanted); ++i) {
    const Chain* chain = TRY(queue.Peek(i));
    if (chain == nullptr) return false;
    const Scatter& buffer = chain->writable;
    if (buffer.size() < sizeof(NetHeader)) return Fail("a network buffer is too small");
    const auto add = [&](const Scatter& part) {
      for (const iovec& piece : part.pieces()) room.push_back(piece);
    };
    i == 0 ? add(buffer.Part(sizeof(NetHeader))) : add(buffer);
    if (room.size() > IOV_MAX) return Fail("a packet's buffers are in too many pieces");
    bytes += buffer.size();
  }
  return true;
}

Result<> Net::Deliver(Virtqueue& queue, NetHeader header, size_t size) const {
  if (!Has(kReceiveChecksum | kReceiveTcp4)) {
    // It was in the tap before the driver declined the offloads.
    if ((header.flags & NetHeader::kNeedsChecksum) != 0 || header.segmentation != 0) return {};
    header = {};
  }
  header.buffers = 0;
  for (size_t held = 0; held < size;) held += TRY(queue.Peek(header.buffers++))->writable.size();
  TRY(queue.Peek())->writable.Write(&header, sizeof header);
  while (size > 0) {
    const size_t part = std::min(size, TRY(queue.Peek())->writable.size());
    queue.Complete(part);
    size -= part;
  }
  return {};
}

}  // namespace ramet::vmm
