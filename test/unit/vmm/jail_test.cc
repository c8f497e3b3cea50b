#include "lib/base/jail.h"
#include "shim/vmm/filter.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <map>
#include <thread>

#include "shim/store/disk.h"
#include "shim/store/memfd.h"
#include "shim/vmm/kvm/abi.h"
#include "test/unit/results.h"

namespace ramet::vmm {
namespace {

constexpr uid_t kUser = 60'123;

// The exit code of a child that does `work`, or 128 plus the signal that killed it.
int InChild(const std::function<bool()>& work) {
  const pid_t pid = fork();
  // Not _exit, before which the sanitizers make calls of their own.
  if (pid == 0) syscall(SYS_exit_group, work() ? 0 : 1);
  int status = 0;
  EXPECT_EQ(waitpid(pid, &status, 0), pid);
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

int Filtered(const std::function<void()>& work) {
  return InChild([&] { return FilterSystemCalls() && (work(), true); });
}

TEST(Filter, KillsAProcessThatMakesAForbiddenCall) {
  const std::map<std::string, std::function<void()>> calls = {
      {"open", [] { open("/", O_RDONLY); }},
      {"socket", [] { socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); }},
      {"fork", [] { syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0); }},
      {"execve", [] { syscall(SYS_execve, "/absent", nullptr, nullptr); }},
      {"ptrace", [] { ptrace(PTRACE_TRACEME); }},
      {"kill", [] { kill(getpid(), 0); }},
      {"unshare", [] { unshare(0); }},
      {"code", [] { mmap(nullptr, 4096, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }},
      {"a second VM", [] { ioctl(-1, KVM_CREATE_VM, 0); }},
      {"another ABI", [] { syscall(__X32_SYSCALL_BIT | SYS_getpid); }}};
  for (const auto& [name, call] : calls) EXPECT_EQ(Filtered(call), 128 + SIGSYS) << name;
  EXPECT_EQ(Filtered([] { ioctl(-1, KVM_RUN, 0); }), 0);
}

TEST(Filter, HoldsThreadsThatWereThereBefore) {
  const int code = InChild([] {
    std::atomic<int> stage = 0;
    std::thread other([&] {
      for (stage = 1; stage != 2;) continue;
      open("/", O_RDONLY);
    });
    while (stage != 1) continue;
    if (!FilterSystemCalls()) return false;
    stage = 2;
    other.join();
    return true;
  });
  EXPECT_EQ(code, 128 + SIGSYS);
}

TEST(Jail, HasNoFilesAndNoWayBackToRoot) {
  const int code = InChild([] {
    struct stat file {};
    return EnterJail(kUser, CLONE_NEWNET,
                     [] { return chroot("/") < 0 ? Result<>() : Fail("it is privileged"); }) &&
           getuid() == kUser && getgid() == kUser && getgroups(0, nullptr) == 0 && setuid(0) < 0 &&
           stat("/usr", &file) < 0 && stat("../usr", &file) < 0 && mkdir("/new", 0700) < 0;
  });
  EXPECT_EQ(code, 0);
  EXPECT_EQ(InChild([] { return !EnterJail(0, CLONE_NEWNET, [] { return Result<>(); }); }), 0);
}

TEST(Jail, GivesNoWayToWriteALayerThatItWasHanded) {
  const Fd unsealed = Must(store::MakeMemfd("layer", 4096));
  Must(WriteAll(unsealed.get(), "kept"));
  const Fd handed = Must(store::ReopenReadOnly(unsealed.get()));
  const int code = InChild([fd = handed.get()] {
    if (!EnterJail(kUser, CLONE_NEWNET, [] { return Result<>(); })) return false;
    void* view = mmap(nullptr, 4096, PROT_READ, MAP_SHARED, fd, 0);
    return view != MAP_FAILED && mprotect(view, 4096, PROT_WRITE) < 0 &&
           madvise(view, 4096, MADV_REMOVE) < 0 && pwrite(fd, "x", 1, 0) < 0 &&
           fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096) < 0 &&
           fcntl(fd, F_ADD_SEALS, F_SEAL_SEAL) < 0 && !Open(Cat("/proc/self/fd/", fd), O_RDWR);
  });
  EXPECT_EQ(code, 0);
}

}  // namespace
}  // namespace ramet::vmm
