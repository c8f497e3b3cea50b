#include "lib/x509/x509.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "lib/base/random.h"

namespace ramet::x509 {
namespace {

// A certificate's subject can't be longer, though a host's name can.
constexpr size_t kMaxCommonName = 64;

std::string TextOf(const Bio& bio) {
  char* data = nullptr;
  const long size = BIO_get_mem_data(bio.get(), &data);
  return {data, static_cast<size_t>(size)};
}

bool SetTime(ASN1_TIME* field, WallClock::time_point time) {
  return ASN1_TIME_set(field, std::chrono::system_clock::to_time_t(time)) != nullptr;
}

}  // namespace

Bio Reading(const std::string& text) {
  return Bio(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

Certificate ReadCertificate(const std::string& pem) {
  return Certificate(PEM_read_bio_X509(Reading(pem).get(), nullptr, nullptr, nullptr));
}

Key ReadKey(const std::string& pem) {
  // With a password, even an empty one, an encrypted key fails and doesn't ask for another.
  std::string password;
  return Key(PEM_read_bio_PrivateKey(Reading(pem).get(), nullptr, nullptr, password.data()));
}

Result<Credential> Make(const std::string& name, const Credential* signer,
                        WallClock::time_point from, WallClock::time_point until) {
  const Key key(EVP_EC_gen("P-256"));
  const Certificate made(X509_new());
  const Certificate issuer = signer != nullptr ? ReadCertificate(signer->certificate) : nullptr;
  const Key issuer_key = signer != nullptr ? ReadKey(signer->key) : nullptr;
  if (signer != nullptr && (!issuer || !issuer_key)) return Fail("the authority can't be read");
  X509* const x = made.get();
  X509V3_CTX context;
  X509V3_set_ctx(&context, issuer ? issuer.get() : x, x, nullptr, nullptr, 0);
  const auto extend = [&](int nid, const std::string& value) {
    const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        X509V3_EXT_conf_nid(nullptr, &context, nid, value.c_str()));
    return extension && X509_add_ext(x, extension.get(), -1) == 1;
  };
  const uint64_t serial = std::stoull(Hex(TRY(RandomBytes(7))), nullptr, 16) + 1;
  const std::string subject = name.substr(0, kMaxCommonName);
  const Bio certificate_text(BIO_new(BIO_s_mem())), key_text(BIO_new(BIO_s_mem()));
  const bool done =
      key && X509_set_version(x, X509_VERSION_3) == 1 && X509_set_pubkey(x, key.get()) == 1 &&
      ASN1_INTEGER_set_uint64(X509_get_serialNumber(x), serial) == 1 &&
      SetTime(X509_getm_notBefore(x), from) && SetTime(X509_getm_notAfter(x), until) &&
      X509_NAME_add_entry_by_txt(X509_get_subject_name(x), "CN", MBSTRING_ASC,
                                 reinterpret_cast<const unsigned char*>(subject.c_str()), -1, -1,
                                 0) == 1 &&
      X509_set_issuer_name(x, X509_get_subject_name(issuer ? issuer.get() : x)) == 1 &&
      extend(NID_basic_constraints, issuer ? "critical,CA:FALSE" : "critical,CA:TRUE,pathlen:0") &&
      extend(NID_key_usage, issuer ? "critical,digitalSignature" : "critical,keyCertSign") &&
      // Python, from 3.13, trusts none without these identifiers.
      extend(NID_subject_key_identifier, "hash") &&
      (!issuer || (extend(NID_authority_key_identifier, "keyid,issuer") &&
                   extend(NID_subject_alt_name, "DNS:" + name))) &&
      X509_sign(x, issuer ? issuer_key.get() : key.get(), EVP_sha256()) > 0 &&
      PEM_write_bio_X509(certificate_text.get(), x) == 1 &&
      PEM_write_bio_PrivateKey(key_text.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) ==
          1;
  if (!done) return Fail("make a certificate: ", ERR_reason_error_string(ERR_get_error()) ?: "");
  return Credential{TextOf(certificate_text), TextOf(key_text)};
}

}  // namespace ramet::x509
