// Joins a connection, which may have TLS, to a local socket.
#pragma once

#include <openssl/types.h>

namespace ramet::http {

// Passes bytes both ways until `local` is closed, or has all that the server sent before its end.
// `tls` is the session on `server`, or null.
void PassBothWays(int server, SSL* tls, int local);

}  // namespace ramet::http
