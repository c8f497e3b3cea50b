// Runs a process in a sandbox as if it were this one.
#pragma once

#include "cli/gateway.h"

namespace ramet::cli {

// As with timeout(1).
inline constexpr int kTimedOut = 124;

// Joins the process to our standard descriptors, and returns its exit code.
//
// It ends the process's group, with SIGTERM and then SIGKILL, when `timeout` passes (unless that is
// zero), when we get SIGINT, SIGTERM or SIGHUP, or when its input or output can't be passed on.
// The code is then kTimedOut, or 128 plus the signal, which is SIGPIPE if our reader has gone.
//
// Call it once, from the only thread. It blocks those signals for good, and can leave threads that
// are waiting on the standard descriptors, so the program must then end with _Exit.
Result<int> RunInForeground(const Gateway& gateway, const ProcessSpec& spec,
                            Clock::duration timeout);

}  // namespace ramet::cli
