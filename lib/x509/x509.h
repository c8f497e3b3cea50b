// Making and reading certificates and their keys.
#pragma once

#include <openssl/x509.h>

#include <memory>
#include <string>

#include "lib/base/result.h"
#include "lib/base/time.h"

namespace ramet::x509 {

template <auto Free>
struct Deleter {
  void operator()(auto* object) const { Free(object); }
};
template <typename T, auto Free>
using Owned = std::unique_ptr<T, Deleter<Free>>;
using Certificate = Owned<X509, X509_free>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;
using Bio = Owned<BIO, BIO_free>;

// In PEM.
struct Credential {
  std::string certificate;
  std::string key;
  bool operator==(const Credential&) const = default;
};

// `text` outlives it.
Bio Reading(const std::string& text);
// These two give null if it can't be read.
Certificate ReadCertificate(const std::string& pem);
Key ReadKey(const std::string& pem);

// For the host `name`. Without a `signer` it makes an authority of that name.
Result<Credential> Make(const std::string& name, const Credential* signer,
                        WallClock::time_point from, WallClock::time_point until);

}  // namespace ramet::x509
