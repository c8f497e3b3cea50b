#include "shim/store/system_calls.h"

#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <memory>
#include <sstream>

namespace ramet::store {
namespace {

constexpr const char* kCommonCalls =
    // Descriptors.
    "read readv pread64 preadv write writev pwrite64 pwritev lseek close dup dup2 dup3 fcntl flock "
    "pipe pipe2 fsync fdatasync ftruncate fallocate fadvise64 poll ppoll select pselect6 eventfd2 "
    "epoll_create1 epoll_ctl epoll_wait epoll_pwait "
    // Files.
    "open openat stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 "
    "getdents64 getcwd chdir fchdir readlink readlinkat mkdir mkdirat rmdir unlink unlinkat rename "
    "renameat renameat2 link linkat symlink symlinkat mknod mknodat umask chmod fchmod fchmodat "
    "chown lchown fchown fchownat utimensat getxattr lgetxattr fgetxattr listxattr llistxattr "
    "flistxattr setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr "
    // Memory, threads, signals and time.
    "brk mmap mprotect mremap munmap madvise mincore futex rseq set_robust_list set_tid_address "
    "arch_prctl sched_yield sched_getaffinity rt_sigaction rt_sigprocmask rt_sigreturn "
    "rt_sigsuspend sigaltstack tgkill restart_syscall nanosleep clock_nanosleep clock_gettime "
    "clock_getres gettimeofday time getrandom "
    // Processes.
    "execve vfork wait4 waitid exit exit_group getpid getppid gettid uname sysinfo getrusage "
    "getrlimit setrlimit prlimit64 getuid geteuid getgid getegid getresuid getresgid getgroups "
    // Giving up root.
    "prctl capget capset setresuid setresgid setgroups ";

constexpr const char* kNetworkCalls =
    "connect shutdown getsockname getpeername getsockopt setsockopt sendto sendmsg sendmmsg "
    "recvfrom recvmsg";

constexpr uint64_t kNewNamespaces = CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC |
                                    CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET;

Result<> SeccompResult(int result) {
  errno = -result;
  return result < 0 ? Errno("make a seccomp filter") : Result<>();
}

}  // namespace

Result<> WriteSystemCallFilter(const Fd& file, bool network) {
  // Other calls fail as on an old kernel, since these programs try new ones and then fall back.
  const std::unique_ptr<void, void (*)(void*)> filter(seccomp_init(SCMP_ACT_ERRNO(ENOSYS)),
                                                      seccomp_release);
  const auto allow_if = [&](int call, scmp_arg_cmp test) {
    return SeccompResult(seccomp_rule_add_array(filter.get(), SCMP_ACT_ALLOW, call, 1, &test));
  };
  std::istringstream names(Cat(kCommonCalls, network ? kNetworkCalls : ""));
  for (std::string name; names >> name;) {
    const int call = seccomp_syscall_resolve_name(name.c_str());
    TRY(SeccompResult(seccomp_rule_add(filter.get(), SCMP_ACT_ALLOW, call, 0)));
  }
  TRY(allow_if(SCMP_SYS(clone), {0, SCMP_CMP_MASKED_EQ, kNewNamespaces, 0}));
  if (network) {
    // Not AF_UNIX: the node's abstract sockets belong to its network, and have no permissions.
    TRY(allow_if(SCMP_SYS(socket), {0, SCMP_CMP_EQ, AF_INET, 0}));
    TRY(allow_if(SCMP_SYS(socket), {0, SCMP_CMP_EQ, AF_INET6, 0}));
    // The C library's resolver asks how long an answer is.
    TRY(allow_if(SCMP_SYS(ioctl), {1, SCMP_CMP_EQ, FIONREAD, 0}));
  }
  return SeccompResult(seccomp_export_bpf(filter.get(), file.get()));
}

}  // namespace ramet::store
