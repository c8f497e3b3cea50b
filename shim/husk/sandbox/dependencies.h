#pragma once

#include <atomic>

#include "shim/husk/resources/metrics.h"
#include "shim/husk/sandbox/ancestors.h"
#include "shim/husk/saved/journal.h"
#include "shim/husk/saved/snapshot_store.h"

namespace ramet::husk {

// The parts of a husk that its guests, fork points, Branches and pools share. It lasts as long as
// the process.
struct Dependencies {
  Dependencies(const Options& node_options, const Host& node_host)
      : options(node_options), host(node_host) {}

  const Options options;
  const Host host;
  Broadcaster broadcaster;
  Metrics metrics;
  Capacity capacity{options, host, broadcaster};
  DormantPool dormant{host.hypervisor};
  const Flusher flusher{dormant, capacity};
  Ancestors ancestors{host.hypervisor.keeper(), flusher};
  SnapshotStore store{host.snapshots, host.files, capacity};
  // A VmRecord for each VM.
  const Journal vm_journal{host.files, options.run_directory + "/vms"};
  // When a husk of this node last sent a renewal of its Lease that succeeded.
  std::atomic<Clock::time_point> lease_renewed;
};

}  // namespace ramet::husk
