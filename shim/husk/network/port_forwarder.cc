#include "shim/husk/network/port_forwarder.h"

#include <netinet/tcp.h>
#include <sys/eventfd.h>

#include <array>

#include "lib/base/socket.h"

namespace ramet::husk {
namespace {

Result<Fd> Listen(uint16_t& port) {
  Fd fd = TRY(Own(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket"));
  SetOption(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  sockaddr_in address = SocketAddress(INADDR_ANY, port);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (bind(fd.get(), generic, size) < 0 || listen(fd.get(), SOMAXCONN) < 0 ||
      getsockname(fd.get(), generic, &size) < 0) {
    return Errno("listen on port ", port);
  }
  port = ntohs(address.sin_port);
  return fd;
}

// It buffers nothing: a side is read only when the other can take some.
void Relay(const Fd& client, const PortForwarder::Connection& guest) {
  const std::array<const Fd*, 2> sockets = {&client, &guest.socket};
  for (const Fd* socket : sockets) {
    ResetOnClose(*socket, true);
    SetOption(*socket, SOL_SOCKET, SO_KEEPALIVE, 1);
    SetOption(*socket, IPPROTO_TCP, TCP_NODELAY, 1);
  }
  std::array<CopyResult, 2> flows = {CopyResult::kDrained, CopyResult::kDrained};
  while (flows[0] != CopyResult::kEnded || flows[1] != CopyResult::kEnded) {
    std::array<pollfd, 3> fds = {{{-1}, {-1}, {guest.gone.get(), POLLIN}}};
    for (const int side : {0, 1}) {
      if (flows[side] == CopyResult::kEnded) continue;
      fds[side] = flows[side] == CopyResult::kBlocked ? pollfd{sockets[1 - side]->get(), POLLOUT}
                                                      : pollfd{sockets[side]->get(), POLLIN};
    }
    if (!Poll(fds, kNoDeadline) || fds[2].revents != 0) return;
    for (const int side : {0, 1}) {
      if (fds[side].revents != 0) flows[side] = CopyOnce(*sockets[side], *sockets[1 - side]);
      if (flows[side] == CopyResult::kFailed) return;
    }
  }
  for (const Fd* socket : sockets) ResetOnClose(*socket, false);
}

}  // namespace

Result<std::unique_ptr<PortForwarder>> PortForwarder::Open(const Ports& wanted, Dial dial,
                                                           const PortForwarder* previous) {
  std::unique_ptr<PortForwarder> forwarder(new PortForwarder);
  forwarder->dial_ = std::move(dial);
  if (previous != nullptr) forwarder->connections_ = previous->connections_;
  for (auto [guest, node] : wanted) {
    const bool kept = previous != nullptr && previous->ports_.contains(guest);
    if (kept) node = previous->ports_.at(guest);
    Result<Fd> listener = kept ? Duplicate(previous->listeners_.at(guest).get()) : Listen(node);
    if (!listener && listener.error().code == EADDRINUSE) listener = Listen(node = 0);
    forwarder->listeners_[guest] = TRY(std::move(listener));
    forwarder->ports_[guest] = node;
  }
  forwarder->stop_ = TRY(Own(eventfd(0, EFD_CLOEXEC), "make an eventfd"));
  forwarder->acceptor_ = std::thread(&PortForwarder::Accept, forwarder.get());
  return forwarder;
}

PortForwarder::~PortForwarder() {
  if (!acceptor_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  acceptor_.join();
}

void PortForwarder::Accept() {
  std::vector<pollfd> fds = {{stop_.get(), POLLIN}};
  for (const auto& [port, listener] : listeners_) fds.push_back({listener.get(), POLLIN});
  while (Poll(fds, kNoDeadline) && fds[0].revents == 0) {
    for (const auto& [port, listener] : listeners_) {
      sockaddr_in peer{};
      socklen_t size = sizeof peer;
      Fd client(accept4(listener.get(), reinterpret_cast<sockaddr*>(&peer), &size,
                        SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (!client) continue;
      ResetOnClose(client, true);
      if (*connections_ >= kMaxConnections) continue;
      ++*connections_;
      std::thread([client = std::move(client), port = port, peer, dial = dial_,
                   count = connections_] {
        if (const Result<Connection> guest = dial(port, ntohl(peer.sin_addr.s_addr)))
          Relay(client, *guest);
        --*count;
      }).detach();
    }
  }
}

}  // namespace ramet::husk
