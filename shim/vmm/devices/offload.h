// The work that a guest leaves undone in the frames that it sends: checksums and segmentation.
//
// The host does such work after its firewall has judged the frame, so a guest that could say where
// a checksum goes could have it written over an address or a port. The host therefore never sees a
// guest's header, only one that is made here from the VMM's own copy of the frame's start.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace ramet::vmm {

// Section 5.1 of the virtio specification, version 1.2. Linux's header file isn't valid C++.
struct NetHeader {
  static constexpr uint8_t kNeedsChecksum = 1;
  static constexpr uint8_t kTcp4 = 1;

  uint8_t flags = 0;
  uint8_t segmentation = 0;
  uint16_t header_bytes = 0;
  uint16_t segment_bytes = 0;
  uint16_t checksum_start = 0;
  uint16_t checksum_offset = 0;
  uint16_t buffers = 0;
};

// An Ethernet frame with a VLAN tag, and one that has yet to be cut into such frames.
inline constexpr size_t kMaxFrameBytes = 1518;
inline constexpr size_t kMaxUncutFrameBytes = 18 + 65535;

// Finishes the checksum that `asked` describes. False if that lies outside the frame.
bool FinishChecksum(const NetHeader& asked, std::span<uint8_t> frame);

// The header that has the host cut a frame of `size` bytes, which begins with `start`, into
// segments that each carry `segment_bytes`. Nothing unless it is plain TCP over IPv4 and they fit.
std::optional<NetHeader> SegmentationHeader(std::span<const uint8_t> start, size_t size,
                                            uint16_t segment_bytes);

// What a frame of `size` bytes with that header comes to once it is cut.
size_t WireBytes(const NetHeader& header, size_t size);

}  // namespace ramet::vmm
