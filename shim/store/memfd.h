// The files that hold layers of memory.
#pragma once

#include "lib/base/fd.h"

namespace ramet::store {

// Sparse, and sealed against changes of size.
Result<Fd> MakeMemfd(const char* name, uint64_t size);
// Makes it immutable for every process. No shared mapping of it may be left.
Result<> Seal(const Fd& memfd);
bool IsSealed(const Fd& memfd);

}  // namespace ramet::store
