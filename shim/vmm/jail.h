// What stands between a guest that has taken over its VMM and the node. docs/security.md has the
// reasons.
#pragma once

#include <sys/types.h>

#include <functional>

#include "lib/base/result.h"

namespace ramet::vmm {

// Runs `open` with no capabilities, since some files remember those of whoever opened them. Then
// leaves the process as `uid`, with none for good, an empty root and no network. It must have one
// thread.
Result<> EnterJail(uid_t uid, const std::function<Result<>()>& open);

// From now on, any thread that makes a system call that no VMM needs kills the process.
Result<> FilterSystemCalls();

}  // namespace ramet::vmm
