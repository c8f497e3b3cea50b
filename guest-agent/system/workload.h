// The cgroups of the guest's processes.
//
// The workload is given a cgroup namespace, so its own group is what it finds at /sys/fs/cgroup.
// Whatever Docker or an init system makes there is thus within the group that a fork freezes.
#pragma once

#include "guest-agent/process/cgroup.h"

namespace ramet::guest {

class Workload {
 public:
  Workload() = default;
  // Mounts /sys/fs/cgroup. The agent joins the namespace, so that its children inherit it.
  static Result<Workload> Create();

  // Of all(), for the agent alone.
  std::string path() const;
  // It has no processes of its own, or no controller could be enabled below it.
  const Cgroup& all() const { return all_; }
  // Where a command starts, within all(). It is replaced if the workload has taken it over.
  const Cgroup& commands();
  // Outside all(), since hooks run while that is frozen.
  const Cgroup& hooks() const { return hooks_; }

 private:
  // Of the whole hierarchy, which is mounted nowhere.
  Fd root_;
  Cgroup all_;
  Cgroup commands_;
  Cgroup hooks_;
  int replaced_ = 0;
};

}  // namespace ramet::guest
