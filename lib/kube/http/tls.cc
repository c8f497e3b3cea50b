#include "lib/kube/http/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <vector>

#include "lib/http/trust.h"

namespace ramet::kube {
namespace {

Result<> Trust(SSL_CTX* context, const std::string& pem) {
  if (pem.empty()) {
    http::TrustSystemRoots(context);
  } else if (!http::TrustAuthorities(context, pem)) {
    return Fail("the cluster's certificate authority is not a PEM certificate");
  }
  return {};
}

Result<> Present(SSL_CTX* context, const Credentials& credentials) {
  if (credentials.certificate_pem.empty() && credentials.key_pem.empty()) return {};
  const std::vector<http::Certificate> chain = http::ReadCertificates(credentials.certificate_pem);
  if (chain.empty()) return Fail("the user's client certificate is missing, or is not PEM");
  // Without a callback, OpenSSL would ask the terminal for an encrypted key's password.
  const auto no_password = [](char*, int, int, void*) { return -1; };
  const std::string& pem = credentials.key_pem;
  const std::unique_ptr<BIO, decltype(&BIO_free)> reader(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      PEM_read_bio_PrivateKey(reader.get(), nullptr, no_password, nullptr), EVP_PKEY_free);
  if (!key) return Fail("the user's client key is missing, encrypted, or not PEM");
  if (SSL_CTX_use_cert_and_key(context, chain[0].get(), key.get(), nullptr, 1) != 1) {
    const char* reason = ERR_reason_error_string(ERR_peek_last_error());
    return Fail("the user's client certificate and key can't be used: ",
                reason != nullptr ? reason : "they don't match");
  }
  for (size_t i = 1; i < chain.size(); ++i) SSL_CTX_add1_chain_cert(context, chain[i].get());
  return {};
}

}  // namespace

Result<> TlsPolicy::Apply(SSL_CTX* context, const Config& config, const Credentials& credentials) {
  SSL_CTX_set_app_data(context, this);
  SSL_CTX_set_info_callback(context, OnProgress);
  // Closing must not wait for the server's answer.
  SSL_CTX_set_quiet_shutdown(context, 1);
  X509_VERIFY_PARAM* checks = SSL_CTX_get0_param(context);
  name_is_address_ = X509_VERIFY_PARAM_set1_ip_asc(checks, name_.c_str()) == 1;
  if (!name_is_address_ && X509_VERIFY_PARAM_set1_host(checks, name_.data(), name_.size()) != 1) {
    return Fail('"', Printable(name_), "\" is not a server name");
  }
  if (!config.skip_tls_verify) {
    TRY(Trust(context, config.ca_pem));
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, OnVerify);
  }
  return Present(context, credentials);
}

TlsPolicy& TlsPolicy::Of(const SSL* session) {
  return *static_cast<TlsPolicy*>(SSL_CTX_get_app_data(SSL_get_SSL_CTX(session)));
}

int TlsPolicy::OnVerify(int accepted, X509_STORE_CTX* store) {
  if (accepted == 1) return 1;
  TlsPolicy& policy = Of(
      static_cast<SSL*>(X509_STORE_CTX_get_ex_data(store, SSL_get_ex_data_X509_STORE_CTX_idx())));
  const int error = X509_STORE_CTX_get_error(store);
  if (error == X509_V_ERR_HOSTNAME_MISMATCH || error == X509_V_ERR_IP_ADDRESS_MISMATCH) {
    policy.refusal_ = Cat("its certificate is not for ", policy.name_,
                          "; check the cluster's server and tls-server-name");
  } else {
    policy.refusal_ = Cat("its certificate is not trusted (", X509_verify_cert_error_string(error),
                          "); check the cluster's certificate-authority");
  }
  return 0;
}

void TlsPolicy::OnProgress(const SSL* session, int where, int value) {
  TlsPolicy& policy = Of(session);
  policy.session_ = const_cast<SSL*>(session);
  if (where == SSL_CB_HANDSHAKE_START && !policy.name_is_address_) {
    SSL_set_tlsext_host_name(policy.session_, policy.name_.c_str());
  }
  if (where == SSL_CB_READ_ALERT && value >> 8 == SSL3_AL_FATAL) {
    policy.refusal_ = Cat("it refused TLS: ", SSL_alert_desc_string_long(value));
  }
}

}  // namespace ramet::kube
