#include "shim/husk/vmm/spawn.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/base/vfork.h"

namespace ramet::husk {
namespace {

struct Child {
  std::vector<char*> argv;
  // All above their targets, so that filling one target can't overwrite the source of another.
  std::vector<Fd> sources;
  int error = 0;
};

// Returns only if it fails. The husk's other threads run on, so it only makes system calls.
void Execute(const Child& child) {
  int target = 0;
  for (const Fd& source : child.sources) {
    if (dup2(source.get(), target++) < 0) return;
  }
  const sigset_t none{};
  const struct sigaction by_default {};
  if (close_range(target, ~0U, 0) < 0 || setsid() < 0 ||
      sigaction(SIGPIPE, &by_default, nullptr) < 0 ||
      sigprocmask(SIG_SETMASK, &none, nullptr) < 0) {
    return;
  }
  execvp(child.argv.front(), child.argv.data());
}

void RunChild(Child* child) {
  Execute(*child);
  child->error = errno;
  // Not _exit, before which the sanitizers would take the husk's stack for abandoned.
  syscall(SYS_exit_group, 127);
}

}  // namespace

Result<Process> SpawnAsInit(const std::vector<std::string>& argv, std::span<const int> fds,
                            const Fd& cgroup) {
  const Fd null = TRY(Open("/dev/null", O_RDWR));
  Child child{.argv = Pointers(argv)};
  for (const int fd : fds) {
    const int copy = fcntl(fd < 0 ? null.get() : fd, F_DUPFD_CLOEXEC, static_cast<int>(fds.size()));
    child.sources.push_back(TRY(Own(copy, "copy a descriptor")));
  }
  const auto pid = static_cast<pid_t>(
      VforkInto(cgroup.get(), CLONE_NEWPID | CLONE_CLEAR_SIGHAND, RunChild, child));
  errno = pid < 0 ? -pid : child.error;
  if (pid < 0) return Errno("make a process in its cgroup and a PID namespace");
  Result<Process> process = child.error == 0 ? Process::Find(pid) : Errno("run ", argv.front());
  if (!process) {
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
  }
  return process;
}

}  // namespace ramet::husk
