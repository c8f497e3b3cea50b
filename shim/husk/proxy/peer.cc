#include "shim/husk/proxy/peer.h"

#include <openssl/err.h>
#include <sys/socket.h>

#include <array>

#include "shim/husk/proxy/http.h"

namespace ramet::husk::proxy {

Peer::Peer(const Fd& socket, Tls tls) : socket_(socket.get()), tls_(std::move(tls)) {
  if (!tls_) return;
  SSL_set_fd(tls_.get(), socket_);
  SSL_set_mode(tls_.get(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                               SSL_MODE_RELEASE_BUFFERS);
}

bool Peer::has_room() const { return output.size() < kMaxHeadBytes; }

bool Peer::Waits(long result, short events) {
  if (tls_) {
    const int error = SSL_get_error(tls_.get(), static_cast<int>(result));
    if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE) return false;
    events = error == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
  } else if (result == 0 || errno != EAGAIN) {
    return false;
  }
  events_ = static_cast<short>(events_ | events);
  return true;
}

Result<> Peer::Handshake(Deadline deadline) {
  while (tls_) {
    ERR_clear_error();
    events_ = 0;
    const int result = SSL_do_handshake(tls_.get());
    if (result == 1) break;
    if (Waits(result, 0)) {
      TRY(Poll(socket_, events_, deadline));
    } else if (const long verdict = SSL_get_verify_result(tls_.get()); verdict != X509_V_OK) {
      return Fail("its certificate isn't trusted: ", X509_verify_cert_error_string(verdict));
    } else {
      return Fail(ERR_reason_error_string(ERR_get_error()) ?: "the connection was closed");
    }
  }
  return {};
}

bool Peer::Transfer() {
  bool changed = false;
  events_ = 0;
  if (!output.empty() && !broken) {
    ERR_clear_error();
    const long count = tls_ ? SSL_write(tls_.get(), output.data(), static_cast<int>(output.size()))
                            : send(socket_, output.data(), output.size(), MSG_NOSIGNAL);
    broken = count <= 0 && !Waits(count, POLLOUT);
    changed = count > 0 || broken;
    output.erase(0, std::max(count, 0L));
  }
  if (broken) output.clear();
  if (ended || input.size() >= kMaxHeadBytes) return changed;

  std::array<char, SSL3_RT_MAX_PLAIN_LENGTH> buffer;
  ERR_clear_error();
  const long count = tls_ ? SSL_read(tls_.get(), buffer.data(), buffer.size())
                          : recv(socket_, buffer.data(), buffer.size(), 0);
  input.append(buffer.data(), std::max(count, 0L));
  ended = count <= 0 && !Waits(count, POLLIN);
  cut = ended && count < 0;
  return changed || count > 0 || ended;
}

void Peer::Finish() {
  if (tls_ && !broken && !cut) SSL_shutdown(tls_.get());
  shutdown(socket_, SHUT_WR);
}

}  // namespace ramet::husk::proxy
