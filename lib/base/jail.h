// What stands between a guest that has taken over its VMM, or the proxy, and the node.
// docs/security.md has the reasons.
#pragma once

#include <sched.h>
#include <sys/types.h>

#include <functional>

#include "lib/base/result.h"

namespace ramet {

// Runs `open` with no capabilities, since some files remember those of whoever opened them. Then
// leaves the process as `uid`, with none for good, an empty root, and new `namespaces` such as
// CLONE_NEWNET. It must have one thread.
Result<> EnterJail(uid_t uid, int namespaces, const std::function<Result<>()>& open);

}  // namespace ramet
