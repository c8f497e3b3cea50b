// What /proc says of the guest's processes.
#pragma once

#include <sys/types.h>

#include <vector>

namespace ramet::guest {

// The process groups of all descendants of the members of `leader`'s group, a parent's before its
// children's. A daemon whose parent has exited has been reparented, so it isn't found.
std::vector<pid_t> DescendantGroups(pid_t leader);

// Whether a thread is running or could be. One that has ended, or sleeps in the kernel, isn't.
bool IsRunnable(pid_t thread);

// Whether a process has a handler for one of the signals up to 31. False if it has ended.
bool HandlesSignal(pid_t pid, int signal);

}  // namespace ramet::guest
