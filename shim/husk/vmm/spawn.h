// Starts a VMM's process.
#pragma once

#include "lib/base/process.h"

namespace ramet::husk {

// It is born in `cgroup`, a directory, as the init of a PID namespace and the leader of a session.
// `fds` become its descriptors 0, 1, 2 and so on, where -1 gives /dev/null, and it has no others.
Result<Process> SpawnAsInit(const std::vector<std::string>& argv, std::span<const int> fds,
                            const Fd& cgroup);

}  // namespace ramet::husk
