#include "lib/http/trust.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <array>
#include <cstdlib>

namespace ramet::http {
namespace {

// OpenSSL itself knows only the place of the system that it was built on.
constexpr std::array kBundles = {
    "/etc/ssl/certs/ca-certificates.crt",                 // Debian, Alpine, Arch and NixOS
    "/etc/pki/tls/certs/ca-bundle.crt",                   // Red Hat and Amazon Linux
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Fedora
    "/etc/ssl/ca-bundle.pem",                             // SUSE
    "/etc/ssl/cert.pem",                                  // macOS
};

}  // namespace

std::vector<Certificate> ReadCertificates(const std::string& pem) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> reader(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  std::vector<Certificate> certificates;
  while (X509* certificate = PEM_read_bio_X509(reader.get(), nullptr, nullptr, nullptr)) {
    certificates.emplace_back(certificate, X509_free);
  }
  ERR_clear_error();
  return certificates;
}

void TrustSystemRoots(SSL_CTX* context) {
  SSL_CTX_set_default_verify_paths(context);
  if (secure_getenv("SSL_CERT_FILE") == nullptr) {
    for (const char* bundle : kBundles) {
      if (SSL_CTX_load_verify_file(context, bundle) == 1) break;
    }
  }
  ERR_clear_error();
}

bool TrustAuthorities(SSL_CTX* context, const std::string& pem) {
  const std::vector<Certificate> roots = ReadCertificates(pem);
  for (const Certificate& root : roots) {
    X509_STORE_add_cert(SSL_CTX_get_cert_store(context), root.get());
  }
  X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
  return !roots.empty();
}

void RequireServer(SSL_CTX* context, const std::string& host, const Trust& trust) {
  if (trust.anybody) return;
  TrustSystemRoots(context);
  TrustAuthorities(context, trust.ca_pem);
  X509_VERIFY_PARAM* checks = SSL_CTX_get0_param(context);
  if (X509_VERIFY_PARAM_set1_ip_asc(checks, host.c_str()) != 1) {
    X509_VERIFY_PARAM_set1_host(checks, host.data(), host.size());
  }
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
}

}  // namespace ramet::http
