#pragma once

#include <sys/resource.h>

#include "lib/base/result.h"

namespace ramet {

// For a server, and the programs that it starts.
inline Result<> AllowAllDescriptors() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) < 0) return Errno("read the limit on descriptors");
  files.rlim_cur = files.rlim_max;
  if (setrlimit(RLIMIT_NOFILE, &files) < 0) return Errno("raise the limit on descriptors");
  return {};
}

}  // namespace ramet
