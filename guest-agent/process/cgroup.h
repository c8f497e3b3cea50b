// A group of the guest's processes, in cgroup v2.
#pragma once

#include <string>
#include <vector>

#include "guest-agent/base/event_loop.h"

namespace ramet::guest {

class Cgroup {
 public:
  Cgroup() = default;
  static Result<Cgroup> Create(const std::string& path);

  // The directory, for Spawn.
  int fd() const { return directory_.get(); }

  // Returns once no process can run any more of its own code, or fails with ETIMEDOUT. It runs the
  // loop, so don't call it from a handler.
  Result<> Freeze(EventLoop& loop, Deadline deadline) const;
  Result<> Thaw() const;

  // Includes the processes of any cgroups that the workload has made below this one.
  Result<std::vector<pid_t>> Processes() const { return Members("/cgroup.procs"); }
  // Moves all of `other`'s processes here. This one must be frozen, or they could multiply forever.
  Result<> MoveProcessesFrom(const Cgroup& other) const;

  // False once it has been removed, or has handed controllers down to groups below it.
  bool TakesProcesses() const;

 private:
  // `list` is cgroup.procs or cgroup.threads.
  Result<std::vector<pid_t>> Members(const char* list) const;

  std::string path_;
  Fd directory_;
  Fd freeze_;
  Fd events_;
  Fd subtree_control_;
};

}  // namespace ramet::guest
