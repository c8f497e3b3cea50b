#pragma once

#include <sys/random.h>

#include <string>

#include "lib/base/result.h"

namespace ramet {

// At most 256 bytes from the kernel's generator.
inline Result<std::string> RandomBytes(size_t count) {
  std::string bytes(count, '\0');
  if (getentropy(bytes.data(), count) < 0) return Errno("get random bytes");
  return bytes;
}

}  // namespace ramet
