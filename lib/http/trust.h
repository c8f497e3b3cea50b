// Whom a client of TLS believes.
#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>
#include <vector>

namespace ramet::http {

using Certificate = std::unique_ptr<X509, void (*)(X509*)>;
std::vector<Certificate> ReadCertificates(const std::string& pem);

// Those of SSL_CERT_FILE and SSL_CERT_DIR, or of the system that the program runs on.
void TrustSystemRoots(SSL_CTX* context);
// Returns whether `pem` has any. As in kubectl, they needn't be self-signed.
bool TrustAuthorities(SSL_CTX* context, const std::string& pem);

// The system's roots and some more, or else anybody.
struct Trust {
  std::string ca_pem;
  bool anybody = false;
};

// Makes each handshake fail unless the server has a trusted certificate for `host`.
void RequireServer(SSL_CTX* context, const std::string& host, const Trust& trust);

}  // namespace ramet::http
