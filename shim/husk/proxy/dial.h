// The proxy's TCP sockets.
#pragma once

#include <netinet/tcp.h>

#include "lib/base/socket.h"
#include "shim/husk/policy/addresses.h"

namespace ramet::husk::proxy {

inline void Tune(const Fd& socket) {
  ResetOnClose(socket, true);
  SetOption(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, 64 << 10);
  SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  // A peer that has forgotten the connection resets the first probe. One that is silent gets ten
  // minutes, since a guest can be held for a while.
  SetOption(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPIDLE, 75);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPINTVL, 60);
}

// Resets the connection while the socket is still open, and wakes whoever waits for it.
inline void Reset(const Fd& socket) {
  const sockaddr nowhere{.sa_family = AF_UNSPEC};
  std::ignore = connect(socket.get(), &nowhere, sizeof nowhere);
}

// A non-blocking socket that is writable once it has connected, or has an error.
inline Result<Fd> BeginDial(Address address, uint16_t port) {
  Fd server =
      TRY(Own(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket"));
  Tune(server);
  // The kernel gives up on a silent address after about seven seconds.
  SetOption(server, IPPROTO_TCP, TCP_SYNCNT, 2);
  const sockaddr_in peer = SocketAddress(address, port);
  if (connect(server.get(), reinterpret_cast<const sockaddr*>(&peer), sizeof peer) < 0 &&
      errno != EINPROGRESS) {
    return Errno("connect");
  }
  return server;
}

}  // namespace ramet::husk::proxy
