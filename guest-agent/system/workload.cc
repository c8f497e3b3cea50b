#include "guest-agent/system/workload.h"

#include <fcntl.h>
#include <sched.h>

#include "guest-agent/system/init.h"
#include "lib/base/file.h"

namespace ramet::guest {

Result<Workload> Workload::Create() {
  constexpr const char* kMountPoint = "/sys/fs/cgroup";
  Workload workload;
  TRY(Mount("cgroup2", kMountPoint, "cgroup2", kNoSuidDevExec));
  workload.root_ = TRY(Open(kMountPoint, O_PATH));
  if (umount2(kMountPoint, MNT_DETACH) < 0) return Errno("unmount ", kMountPoint);

  const std::string root = Cat("/proc/self/fd/", workload.root_.get());
  TRY(WriteFile(root + "/cgroup.subtree_control", "+cpu +cpuset +io +memory +pids"));
  workload.hooks_ = TRY(Cgroup::Create(root + "/hooks"));
  workload.all_ = TRY(Cgroup::Create(workload.path()));
  workload.commands_ = TRY(Cgroup::Create(workload.path() + "/commands"));

  // A namespace's root is the group of the process that makes it.
  TRY(WriteFile(workload.path() + "/cgroup.procs", "0"));
  if (unshare(CLONE_NEWCGROUP) < 0) return Errno("make a cgroup namespace");
  TRY(WriteFile(root + "/cgroup.procs", "0"));
  TRY(Mount("cgroup2", kMountPoint, "cgroup2", kNoSuidDevExec));
  return workload;
}

std::string Workload::path() const { return Cat("/proc/self/fd/", root_.get(), "/workload"); }

const Cgroup& Workload::commands() {
  if (commands_.TakesProcesses()) return commands_;
  // If this fails, so does the command, with the kernel's reason.
  if (auto next = Cgroup::Create(Cat(path(), "/commands-", ++replaced_))) {
    commands_ = *std::move(next);
  }
  return commands_;
}

}  // namespace ramet::guest
