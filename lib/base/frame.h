// Messages on a stream socket: a 4-byte little-endian length, then that many bytes.
// On a Unix socket a frame can carry descriptors.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/fd.h"

namespace ramet {

inline constexpr size_t kFrameHeaderBytes = 4;
// The limit in both directions between the host and an agent.
inline constexpr size_t kMaxAgentFrameBytes = size_t{4} << 20;

// The length followed by `payload`.
std::string EncodeFrame(std::string_view payload);
// Reads the first kFrameHeaderBytes of `bytes`.
size_t FrameLength(std::string_view bytes);

// A closed peer gives EPIPE, not a signal. After any error the stream is of no more use.
Result<> SendFrame(int socket, std::string_view payload, Deadline deadline,
                   std::span<const int> fds = {});

// A peer that has closed gives ECONNRESET. Descriptors are appended to `fds`, or else closed.
Result<std::string> ReceiveFrame(int socket, size_t limit, Deadline deadline,
                                 std::vector<Fd>* fds = nullptr);

// Copies of those that come with the next frame, which stays where it is. It doesn't wait for one.
Result<std::vector<Fd>> PeekAtDescriptors(int socket);

template <typename Message>
Result<Message> ReceiveMessage(int socket, size_t limit, Deadline deadline,
                               std::vector<Fd>* fds = nullptr) {
  const std::string frame = TRY(ReceiveFrame(socket, limit, deadline, fds));
  Message message;
  if (!message.ParseFromString(frame)) return Error{"received a malformed message", EBADMSG};
  return message;
}

}  // namespace ramet
