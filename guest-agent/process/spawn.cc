#include "guest-agent/process/spawn.h"

#include <linux/capability.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "lib/base/text.h"

#include "lib/base/process.h"
#include "lib/base/vfork.h"

namespace ramet::guest {
namespace {

enum class Stage : uint8_t { kSetUp, kDirectory, kUser, kProgram };

// The child runs in the parent's memory, where it must not allocate, and leaves its failure here.
struct ChildContext {
  const SpawnSpec& spec;
  const std::array<int, 3>& stdio;
  std::vector<std::string> programs;
  std::vector<char*> argv;
  std::vector<char*> env;
  Stage stage = Stage::kSetUp;
  int error = 0;
};

std::vector<std::string> Candidates(const std::string& program, std::string_view search_path) {
  if (program.find('/') != std::string::npos) return {program};
  std::vector<std::string> paths;
  for (const std::string_view directory : Split(search_path, ':')) {
    paths.push_back(Cat(directory.empty() ? "." : directory, "/", program));
  }
  return paths;
}

// By raw system calls: the C library's wrappers would try to change the parent's threads too.
bool SwitchUser(const User& user) {
  if (user.uid == 0 && user.gid == 0 && user.groups.size() <= 1) return true;
  return syscall(SYS_setgroups, user.groups.size(), user.groups.data()) == 0 &&
         syscall(SYS_setgid, user.gid) == 0 && syscall(SYS_setuid, user.uid) == 0;
}

// For a process that has kept its capabilities through a change of user.
bool PassOnOverrides() {
  constexpr uint32_t kBoth = 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER;
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, 2> sets{{{kBoth, kBoth, kBoth}}};
  return syscall(SYS_capset, &header, sets.data()) == 0 &&
         prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_DAC_OVERRIDE, 0, 0) == 0 &&
         prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_FOWNER, 0, 0) == 0;
}

// Returns only on failure, with an errno value.
int Execute(ChildContext& child) {
  for (int fd = 0; fd < 3; ++fd) {
    if (dup2(child.stdio[fd], fd) < 0) return errno;
  }
  sigset_t none;
  sigemptyset(&none);
  if (child.spec.on_terminal ? setsid() < 0 || ioctl(0, TIOCSCTTY, 0) < 0 : setpgid(0, 0) < 0)
    return errno;
  if (sigprocmask(SIG_SETMASK, &none, nullptr) < 0) return errno;
  // The event loop may have been expecting more, and SCHED_RESET_ON_FORK doesn't undo that.
  if (const sched_param plain{}; sched_setscheduler(0, SCHED_OTHER, &plain) < 0) return errno;
  child.stage = Stage::kDirectory;
  if (chdir(child.spec.directory.c_str()) < 0) return errno;
  child.stage = Stage::kUser;
  if (child.spec.overrides_modes && prctl(PR_SET_KEEPCAPS, 1) < 0) return errno;
  if (!SwitchUser(child.spec.user)) return errno;
  if (child.spec.overrides_modes && !PassOnOverrides()) return errno;

  child.stage = Stage::kProgram;
  int error = ENOENT;
  for (const std::string& program : child.programs) {
    execve(program.c_str(), child.argv.data(), child.env.data());
    if (errno == EACCES) {
      error = EACCES;
    } else if (errno != ENOENT && errno != ENOTDIR) {
      return errno;
    }
  }
  return error;
}

[[noreturn]] void RunChild(ChildContext* child) {
  child->error = Execute(*child);
  _exit(127);
}

}  // namespace

Result<pid_t> Spawn(const SpawnSpec& spec, const std::array<int, 3>& stdio, int cgroup) {
  if (spec.argv.empty() || spec.argv[0].empty()) return Fail("the command is empty");
  const std::string& program = spec.argv[0];
  ChildContext child{spec, stdio, Candidates(program, spec.search_path), Pointers(spec.argv),
                     Pointers(spec.env)};
  const long pid = VforkInto(cgroup, 0, RunChild, child);
  if (pid > 0 && child.error == 0) return static_cast<pid_t>(pid);

  if (pid > 0) waitpid(static_cast<pid_t>(pid), nullptr, 0);
  errno = pid > 0 ? child.error : static_cast<int>(-pid);
  switch (child.stage) {
    case Stage::kDirectory:
      return Error{Errno("enter the working directory ", spec.directory).message, EINVAL};
    case Stage::kUser:
      return Errno("become user ", spec.user.uid);
    default:
      return Errno("run ", program);
  }
}

}  // namespace ramet::guest
