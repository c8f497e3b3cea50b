// What a guest might send, for the unit tests and the fuzzers.
#pragma once

#include <string>

namespace ramet::vmm {

inline constexpr size_t kIpStart = 14, kTcpStart = 34, kTcpPayloadStart = 54;

// TCP over IPv4 over Ethernet, with no options, addresses or checksums.
inline std::string TcpFrame(size_t payload_bytes) {
  std::string frame(kTcpPayloadStart, '\0');
  for (size_t i = 0; i < payload_bytes; ++i) frame += static_cast<char>(i % 251);
  frame[12] = 8;
  frame[kIpStart] = 0x45;
  frame[kIpStart + 2] = static_cast<char>((frame.size() - kIpStart) >> 8);
  frame[kIpStart + 3] = static_cast<char>(frame.size() - kIpStart);
  frame[kIpStart + 9] = 6;
  frame[kTcpStart + 12] = 0x50;
  return frame;
}

}  // namespace ramet::vmm
