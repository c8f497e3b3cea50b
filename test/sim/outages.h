// Single faults that last for a minute in a cluster that has settled, and what must hold meanwhile.
// docs/simulation.md lists the promises.
#pragma once

#include "test/sim/user.h"

namespace ramet::sim {

// Leaves a node with no disk, or no memory. The Sandbox of each guest that stalls must say which.
void RunShortOfRoom(Simulation& sim, Cluster& cluster);

// Stops the registry. An image that a node has pulled must start there all the same, by its digest.
void RunWithoutRegistry(Simulation& sim, Cluster& cluster, User& user);

}  // namespace ramet::sim
