#include "lib/http/relay.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <unistd.h>

#include <array>

#include "lib/base/fd.h"

namespace ramet::http {
namespace {

// One thread serves both directions, since OpenSSL can't read and write a session at once.
struct Side {
  int fd;
  SSL* tls = nullptr;
  std::string unsent;
  bool ended = false;
  bool deaf = false;
  short waits_for = 0;

  // A count of bytes, or 0 if it has to wait, or -1 at the end.
  int Settle(int count, short event) {
    if (count > 0) return count;
    if (tls != nullptr) {
      const int error = SSL_get_error(tls, count);
      ERR_clear_error();
      if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE) return -1;
      event = error == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
    } else if (count == 0 || errno != EAGAIN) {
      return -1;
    }
    waits_for = static_cast<short>(waits_for | event);
    return 0;
  }
};

// Returns whether anything happened.
bool Pass(Side& from, Side& to) {
  if (!to.unsent.empty()) {
    const int size = static_cast<int>(to.unsent.size());
    const int count =
        to.Settle(to.tls != nullptr ? SSL_write(to.tls, to.unsent.data(), size)
                                    : static_cast<int>(write(to.fd, to.unsent.data(), size)),
                  POLLOUT);
    to.deaf = count < 0;
    to.unsent.erase(0, to.deaf ? size : count);
    return count != 0;
  }
  if (from.ended || to.deaf) return false;
  std::array<char, size_t{64} << 10> buffer;
  const int count = from.Settle(from.tls != nullptr
                                    ? SSL_read(from.tls, buffer.data(), buffer.size())
                                    : static_cast<int>(read(from.fd, buffer.data(), buffer.size())),
                                POLLIN);
  from.ended = count < 0;
  to.unsent.assign(buffer.data(), std::max(count, 0));
  return count != 0;
}

}  // namespace

void PassBothWays(int server, SSL* tls, int local) {
  for (const int fd : {server, local}) fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
  Side far{server, tls};
  Side near{local};
  while (!far.ended && !near.ended && !near.deaf) {
    far.waits_for = near.waits_for = 0;
    const bool inwards = Pass(far, near);
    if (Pass(near, far) || inwards) continue;
    std::array<pollfd, 2> fds{
        {{far.waits_for != 0 ? server : -1, far.waits_for, 0}, {local, near.waits_for, 0}}};
    if (!Poll(fds, kNoDeadline) || (fds[1].revents & POLLHUP) != 0) return;
  }
}

}  // namespace ramet::http
