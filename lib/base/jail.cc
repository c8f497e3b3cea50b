#include "lib/base/jail.h"

#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

namespace ramet {
namespace {

using Capabilities = std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3>;

// `call` is SYS_capget or SYS_capset.
Result<> Exchange(long call, Capabilities& sets) {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  if (syscall(call, &header, sets.data()) < 0) return Errno("change its capabilities");
  return {};
}

Result<> WithoutCapabilities(const std::function<Result<>()>& work) {
  Capabilities all{};
  TRY(Exchange(SYS_capget, all));
  Capabilities idle = all;
  for (auto& half : idle) half.effective = 0;
  TRY(Exchange(SYS_capset, idle));
  TRY(work());
  return Exchange(SYS_capset, all);
}

Result<> Isolate(int namespaces) {
  if (unshare(CLONE_NEWNS | namespaces) < 0) return Errno("make its namespaces");
  // Any directory would do to mount the new root on, and this one is always there.
  if (mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) < 0 ||
      mount("jail", "/proc", "tmpfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=0") < 0 ||
      chdir("/proc") < 0 || syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0) {
    return Errno("empty its root");
  }
  return {};
}

Result<> Become(uid_t uid) {
  for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; ++capability) {
    if (prctl(PR_CAPBSET_DROP, capability) < 0) return Errno("give up its capabilities");
  }
  // A dump would put a guest's secrets on the node's disk.
  const rlimit no_dump{};
  if (setrlimit(RLIMIT_CORE, &no_dump) < 0 || setgroups(0, nullptr) < 0 ||
      setresgid(uid, uid, uid) < 0 || setresuid(uid, uid, uid) < 0 ||
      prctl(PR_SET_DUMPABLE, 0) < 0) {
    return Errno("become user ", uid);
  }
  Capabilities none{};
  return Exchange(SYS_capset, none);
}

}  // namespace

Result<> EnterJail(uid_t uid, int namespaces, const std::function<Result<>()>& open) {
  if (uid == 0) return Fail("it can't run as root");
  TRY(WithoutCapabilities(open));
  TRY(Isolate(namespaces));
  return Become(uid);
}

}  // namespace ramet
