// Runs a trial on each of some nodes, and removes all that those make.
#pragma once

#include "cli/doctor/trial.h"
#include "lib/kube/husk_lease.h"

namespace ramet::cli {

// Gives a report for each node, in their order. One with no name stands for any node. A signal ends
// the program, once its Sandboxes are gone. Call it before there are other threads.
Result<std::vector<TrialReport>> RunSelfTest(const Cluster& cluster,
                                             const std::vector<kube::HuskLease>& nodes,
                                             Clock::duration patience);

}  // namespace ramet::cli
