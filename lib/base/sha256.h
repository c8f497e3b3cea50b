// Only a header, so that the static programs, which have no use for it, link without OpenSSL.
#pragma once

#include <openssl/sha.h>

#include "lib/base/strings.h"

namespace ramet {

// As 64 lower-case digits.
inline std::string Sha256(std::string_view bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return Hex(digest);
}

}  // namespace ramet
