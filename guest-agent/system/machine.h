// All that the agent does to the kernel and to the system as a whole.
#pragma once

#include <functional>
#include <vector>

#include "guest-agent/system/activity.h"
#include "guest-agent/system/incidents.h"
#include "lib/base/time.h"

namespace ramet::guest {

struct IdentityStep {
  // The step's name in an IdentityReport.
  const char* name;
  // Whether it runs even in the identity mode PRESERVE.
  bool always;
  std::function<Result<>()> run;
};

// The seam that keeps unit tests away from the host's clock, name, keys and mounts.
class Machine {
 public:
  virtual ~Machine() = default;

  // Makes the image the root, and sets up all that needn't wait for a restore.
  // Returns the profile that it found on the disk, or else one that it has saved there.
  virtual Result<agent::Profile> Boot(const agent::Boot& request) = 0;
  virtual Result<> SaveProfile(agent::Profile profile) = 0;
  // As proto/agent.proto describes the requests. Both run the loop.
  virtual Result<> Grow(const agent::Grow& size) = 0;
  virtual Result<> Shutdown() = 0;
  // These two are for a frozen workload.
  virtual Result<> Flush() = 0;
  virtual Result<> Commit(const agent::Commit& request) = 0;

  // A failure can leave the workload partly frozen.
  virtual Result<> Freeze(Deadline deadline) = 0;
  virtual Result<> Thaw() = 0;

  virtual Result<> Reseed(std::string_view entropy) = 0;
  // The steps that follow the reseed, in order. They borrow `request`.
  virtual std::vector<IdentityStep> IdentitySteps(const agent::Resume& request) = 0;

  virtual std::string machine_id() const = 0;

  virtual Result<bool> HasConnections() const = 0;
  virtual Usage ReadUsage() const = 0;
  virtual Incidents DetectIncidents() = 0;

  virtual bool HasFreshVolumes() const = 0;
  virtual Result<> ReplaceFreshVolumes() = 0;

  // Sends SIGUSR2 to the processes of the frozen workload that have a handler for it.
  virtual Result<> SignalFork() = 0;
  // Makes what hooks left running a part of the workload, so that the next fork freezes it.
  virtual Result<> AdoptHookProcesses() = 0;

  // Descriptors of the cgroups' directories, for Spawn.
  virtual int workload_cgroup() = 0;
  virtual int hook_cgroup() const = 0;
};

}  // namespace ramet::guest
