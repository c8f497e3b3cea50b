// A TCP connection that a guest has made to the proxy.
#pragma once

#include <sys/epoll.h>

#include "lib/base/socket.h"
#include "shim/husk/proxy/client.h"

namespace ramet::husk::proxy {

// For how long a connection may carry nothing.
struct Timeouts {
  // In the middle of a ClientHello or of a first request, or between DNS queries.
  Clock::duration preface = std::chrono::seconds(30);
  Clock::duration half_closed = std::chrono::minutes(2);
  Clock::duration idle = std::chrono::hours(1);
};

struct Accepted {
  Fd socket;
  ClientPtr client;
  // Its sockets are added to `epoll`, with `token` as their data.
  int epoll = -1;
  uint64_t token = 0;
};

// Destruction resets it, unless it has ended properly, so that a cut stream never looks whole.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  virtual ~Connection() { --client_->connections; }

  // These two return false when it is over. The second is for every event with its token.
  virtual bool Begin() = 0;
  virtual bool Advance(uint32_t events) = 0;
  // Whether the guest's present rules would have made it as it is.
  virtual bool IsAllowed() const = 0;
  virtual Clock::duration Patience(const Timeouts& timeouts) const = 0;

  Clock::time_point last_event = Clock::now();

 protected:
  explicit Connection(Accepted accepted)
      : guest_(std::make_shared<Fd>(std::move(accepted.socket))),
        client_(std::move(accepted.client)),
        epoll_(accepted.epoll),
        token_(accepted.token) {
    ++client_->connections;
  }

  const ClientPtr& client() const { return client_; }
  // Renewing a watch reports the socket again.
  bool Watch(int operation, const Fd& socket, uint32_t events = EPOLLIN | EPOLLOUT) const {
    epoll_event event{.events = events | EPOLLET, .data = {.u64 = token_}};
    return epoll_ctl(epoll_, operation, socket.get(), &event) == 0;
  }

  const std::shared_ptr<const Fd> guest_;

 private:
  const ClientPtr client_;
  const int epoll_;
  const uint64_t token_;
};

}  // namespace ramet::husk::proxy
