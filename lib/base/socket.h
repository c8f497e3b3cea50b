// Options of sockets, and relaying between them.
#pragma once

#include <sys/socket.h>

#include <array>

#include "lib/base/fd.h"

namespace ramet {

template <typename T>
bool SetOption(const Fd& socket, int level, int name, T value) {
  return setsockopt(socket.get(), level, name, &value, sizeof value) == 0;
}

// With it, a connection that is cut never looks whole.
inline void ResetOnClose(const Fd& socket, bool reset) {
  SetOption(socket, SOL_SOCKET, SO_LINGER, linger{.l_onoff = reset ? 1 : 0, .l_linger = 0});
}

// The result of one attempt to copy a stream's next bytes. kDrained means that the sender has no
// more for now, and kBlocked that the receiver has no room.
enum class CopyResult : uint8_t { kCopied, kDrained, kBlocked, kEnded, kFailed };

// Copies between non-blocking TCP sockets. Bytes are consumed from `from` only once `to` has taken
// them.
inline CopyResult CopyOnce(const Fd& from, const Fd& to) {
  std::array<char, 64 << 10> buffer;
  ssize_t count = recv(from.get(), buffer.data(), buffer.size(), MSG_PEEK);
  if (count == 0)
    return shutdown(to.get(), SHUT_WR) == 0 ? CopyResult::kEnded : CopyResult::kFailed;
  if (count < 0) return errno == EAGAIN ? CopyResult::kDrained : CopyResult::kFailed;
  count = send(to.get(), buffer.data(), count, MSG_NOSIGNAL);
  if (count < 0) return errno == EAGAIN ? CopyResult::kBlocked : CopyResult::kFailed;
  // On a TCP socket this discards without copying.
  const bool discarded = recv(from.get(), buffer.data(), count, MSG_TRUNC) == count;
  return discarded ? CopyResult::kCopied : CopyResult::kFailed;
}

}  // namespace ramet
