// The cgroup of one VMM.
#pragma once

#include "lib/base/process.h"
#include "proto/husk.pb.h"
#include "shim/husk/base/options.h"

namespace ramet::husk {

// Thread-safe.
class Cgroup {
 public:
  // The one that all VMMs' cgroups go in. VMMs stop short of the node's reserve of memory by
  // themselves, so its limit is only for those that don't. It keeps them out of swap, and gives
  // them together as much claim to processors as the node's pods have.
  static Result<> MakeParent(const Options& options);

  Cgroup(const Options& options, const std::string& name) : path_(Cat(options.cgroup, "/", name)) {}

  // With the limits of a VMM that has no guest. Returns its directory.
  Result<Fd> Create() const;
  void Remove() const;
  const std::string& path() const { return path_; }
  // The one process that is in it.
  Result<Process> FindProcess() const;

  // Before the guest starts, and again before each capture.
  Result<> AllowMemory(const Shape& shape) const;
  Result<> AllowProcessors(uint32_t vcpus) const;
  // For the keeper, whose needs grow with the node's captures. The parent's limit still holds.
  Result<> LiftLimits() const;
  bool KilledForMemory() const;

 private:
  const std::string path_;
};

}  // namespace ramet::husk
