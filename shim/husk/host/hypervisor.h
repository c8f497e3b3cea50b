// How the husk's coordination reaches VMs. shim/husk/vmm implements it with KVM.
#pragma once

#include <functional>
#include <optional>

#include "proto/journal.pb.h"
#include "proto/vmm.pb.h"
#include "shim/husk/host/agent_channel.h"
#include "shim/husk/host/snapshot.h"
#include "shim/husk/network/networks.h"
#include "shim/store/image.h"

namespace ramet::husk {

class Keeper;

struct CaptureResult {
  // Without its metadata, until it has a claim.
  Snapshot snapshot;
  int64_t at_unix_ns = 0;
  // Without its snapshot.
  vmm::Captured report;
  // If the guest was held, it stays paused for as long as this lives, and the husk does.
  std::shared_ptr<void> hold;
  // The keeper holds the capture until this is destroyed, which the husk's death doesn't do.
  std::shared_ptr<void> claim;
};

struct Restored {
  std::unique_ptr<AgentChannel> agent;
  int64_t at_unix_ns = 0;
};

// A VM's disks, which outlive its VMM, and a husk that is killed. Destruction lets them go.
class KeptDisks {
 public:
  virtual ~KeptDisks() = default;

  // That of the VMM.
  virtual const std::string& name() const = 0;
  // Once the VMM has exited: a snapshot that has only the disks, of a machine of that shape.
  virtual Result<Snapshot> Read(const Shape& shape) const = 0;
};

// One VMM process with its network. It is dormant until it boots or restores a guest. It outlives
// a husk that is killed, but destruction ends it and removes what it had. Thread-safe.
class MicroVm {
 public:
  // Whether the VMM has exited by the deadline.
  using AwaitExit = std::function<bool(Deadline)>;

  virtual ~MicroVm() = default;

  // Names it to Hypervisor::Adopt.
  virtual const std::string& name() const = 0;
  virtual Network& network() const = 0;

  // Boots the image, captures it before any command has started, and exits.
  virtual Result<Snapshot> BootTemplate(const store::Image& image, const Shape& shape) = 0;
  // The same, from what KeptDisks has read. `shape` is at least as large as that machine was.
  virtual Result<Snapshot> BootAgain(const Snapshot& disks, const Shape& shape) = 0;
  // The guest runs on return, but its workload is frozen until its agent is sent a Resume.
  virtual Result<Restored> Restore(const Snapshot& snapshot) = 0;
  // These two fail with FREEZE_TIMEOUT only if the guest was not paused. The first goes through the
  // keeper, which has an entry for it from before the pause, whatever becomes of the husk.
  virtual Result<CaptureResult> Capture(const CaptureNote& note) = 0;
  virtual Result<CaptureResult> CaptureAndHold(const Shape& shape) = 0;
  // Gives it that much memory and disk. A repeat does nothing. After EINVAL nothing has changed.
  virtual Result<> Grow(const Shape& shape) = 0;
  // Null if its VMM is too old, or if the keeper died before this husk adopted it.
  virtual std::shared_ptr<KeptDisks> disks() const = 0;
  // Returns once it has exited, having finished the layers that other VMs wait for.
  virtual void Stop() = 0;

  virtual bool Exited() const = 0;
  // The function can outlive this object, so waiting in it doesn't keep the VM.
  virtual Result<AwaitExit> WatchExit() const = 0;
  // What killed it, or else the end of its console, fit to show.
  virtual std::string ExitReason() const = 0;
  virtual Result<vmm::Usage> Inspect() const = 0;
  // Holds it to these rates and to the node's floors, and returns its stall, if it has one. Fails
  // with ENOTSUP if its VMM is too old for that.
  virtual Result<std::optional<Failure>> Regulate(const RateLimits& limits, Deadline deadline) = 0;
  virtual Result<std::unique_ptr<AgentChannel>> OpenAgentChannel() const = 0;

  // For users' calls and connections, whose bytes the husk only passes on.
  virtual Result<Fd> OpenAgentSocket() const = 0;
  virtual Result<Fd> OpenConsoleLog() const = 0;
  // It is readable once the VMM has exited.
  virtual Result<Fd> OpenPidFd() const = 0;
};

// Thread-safe.
class Hypervisor {
 public:
  virtual ~Hypervisor() = default;

  // Fails, with what is wrong and what to do, unless this node can run guests. Returns what
  // NodeCapacity says of its processor.
  virtual Result<Processor> SelfTest() = 0;
  virtual size_t processors() const = 0;
  // What the kernel could hand out now.
  virtual int64_t AvailableMemory() const = 0;
  virtual Keeper& keeper() = 0;
  // These three are as those of Networks.
  virtual Result<> SetNetworkSettings(const NetworkSettings& settings) = 0;
  virtual std::string AddressClash() const = 0;
  virtual proxy::Usage ProxyUsage() const = 0;

  // Returns when the VMM is jailed and dormant. Slow, so the husk calls it ahead of need.
  virtual Result<std::unique_ptr<MicroVm>> Spawn() = 0;
  // One that an earlier husk started. All are adopted before the first Spawn.
  virtual Result<std::unique_ptr<MicroVm>> Adopt(const std::string& name, uint32_t network_slot,
                                                 const proxy::Guest& guest) = 0;
  // Those of a VMM that an earlier husk started, and that isn't adopted. Null if they are gone.
  virtual std::shared_ptr<KeptDisks> AdoptDisks(const std::string& name) = 0;
  // Lets go of the disks of earlier husks' VMMs, but for those named.
  virtual void DropDisksBut(const std::set<std::string>& names) = 0;
  // Ends the VMMs of earlier husks, but those named, and if asked all that have a guest.
  virtual void EndAllBut(const std::set<std::string>& names, bool spare_guests) = 0;
  // Ends every VMM and the keeper, and removes their directories, cgroups and network rules.
  virtual Result<> Uninstall() = 0;
};

}  // namespace ramet::husk
