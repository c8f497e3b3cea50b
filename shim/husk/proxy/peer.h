// One end of an intercepted connection: a non-blocking socket, perhaps with TLS, and its buffers.
#pragma once

#include <openssl/ssl.h>

#include "lib/base/fd.h"
#include "lib/x509/x509.h"

namespace ramet::husk::proxy {

using Tls = x509::Owned<SSL, SSL_free>;

class Peer {
 public:
  // The socket outlives it. `tls` is null for plain HTTP.
  Peer(const Fd& socket, Tls tls);

  Result<> Handshake(Deadline deadline);
  // Sends what it can of `output`, and reads what has come if `input` has room. Returns whether
  // anything changed.
  bool Transfer();
  // What the last Transfer waits for.
  pollfd wanted() const { return {socket_, events_}; }
  // Tells the peer that no more will come.
  void Finish();

  // Whether `output` may be added to.
  bool has_room() const;

  std::string input;
  std::string output;
  // No more input will come, and with `cut` not because the peer meant that.
  bool ended = false;
  bool cut = false;
  // It takes no more output, which is dropped.
  bool broken = false;

 private:
  // For a call that has done nothing. Returns whether that is only for now, and notes what for.
  bool Waits(long result, short events);

  const int socket_;
  const Tls tls_;
  short events_ = 0;
};

}  // namespace ramet::husk::proxy
