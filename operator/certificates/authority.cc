#include "operator/certificates/authority.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include "lib/base/random.h"

namespace ramet::op {
namespace {

using x509::Certificate, x509::Owned, x509::ReadCertificate;

// In lifetimes. An authority gets a successor half way through its own.
constexpr int kAuthorityLifetimes = 8;
// For clocks that differ.
constexpr std::chrono::minutes kBackdating{5};

// Long ago, for one that is unreadable or doesn't go with its key.
kube::Time Expiry(const Credential& credential) {
  const Certificate certificate = ReadCertificate(credential.certificate);
  const x509::Key key = x509::ReadKey(credential.key);
  tm time{};
  if (!certificate || !key || X509_check_private_key(certificate.get(), key.get()) != 1 ||
      ASN1_TIME_to_tm(X509_get0_notAfter(certificate.get()), &time) != 1) {
    ERR_clear_error();
    return {};
  }
  return kube::Time::clock::from_time_t(timegm(&time));
}

}  // namespace

Result<> Authorities::Renew(kube::Time now) {
  std::erase_if(all, [&](const Credential& authority) { return Expiry(authority) <= now; });
  if (!all.empty() && Expiry(all.back()) > now + lifetime * kAuthorityLifetimes / 2) return {};
  // Each has a name of its own, by which certificates find their signer.
  const std::string name = "ramet-ca-" + Hex(TRY(RandomBytes(4)));
  all.push_back(
      TRY(x509::Make(name, nullptr, now - kBackdating, now + lifetime * kAuthorityLifetimes)));
  return {};
}

std::string Authorities::Bundle() const {
  std::string bundle;
  for (const Credential& authority : all) bundle += authority.certificate;
  return bundle;
}

Result<Credential> Authorities::Issue(const char* dns_name, const Credential& present,
                                      kube::Time now) const {
  const kube::Time half_way = now + lifetime / 2;
  if (Expiry(present) > half_way && IsTrusted(present.certificate, Bundle(), half_way)) {
    return present;
  }
  // The oldest that will outlast it is the one that others have trusted for longest.
  for (const Credential& signer : all) {
    if (Expiry(signer) >= now + lifetime)
      return x509::Make(dns_name, &signer, now - kBackdating, now + lifetime);
  }
  return Fail("no authority lasts long enough to sign a certificate");
}

bool IsTrusted(const std::string& certificate, const std::string& bundle, kube::Time at) {
  const Owned<X509_STORE, X509_STORE_free> store(X509_STORE_new());
  const x509::Bio text = x509::Reading(bundle);
  while (const Certificate root{PEM_read_bio_X509(text.get(), nullptr, nullptr, nullptr)}) {
    X509_STORE_add_cert(store.get(), root.get());
  }
  const Certificate leaf = ReadCertificate(certificate);
  const Owned<X509_STORE_CTX, X509_STORE_CTX_free> check(X509_STORE_CTX_new());
  bool trusted = leaf && X509_STORE_CTX_init(check.get(), store.get(), leaf.get(), nullptr) == 1;
  if (trusted) {
    X509_STORE_CTX_set_time(check.get(), 0, kube::Time::clock::to_time_t(at));
    trusted = X509_verify_cert(check.get()) == 1;
  }
  ERR_clear_error();
  return trusted;
}

}  // namespace ramet::op
