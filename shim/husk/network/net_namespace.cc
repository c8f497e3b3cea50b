#include "shim/husk/network/net_namespace.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/vfs.h>

#include "lib/base/file.h"

namespace ramet::husk {
namespace {

constexpr const char* kOwnNamespace = "/proc/thread-self/ns/net";

}  // namespace

Result<NetNamespace> NetNamespace::Current() {
  return NetNamespace(TRY(Open(kOwnNamespace, O_RDONLY)));
}

Result<NetNamespace> NetNamespace::Create() {
  const auto back = TRY(TRY(Current()).Enter());
  if (unshare(CLONE_NEWNET) < 0) return Errno("make a network namespace");
  return Current();
}

Result<NetNamespace> NetNamespace::Pinned(const std::string& path) {
  Fd file = TRY(Open(path, O_RDONLY | O_CREAT));
  if (struct statfs about{}; fstatfs(file.get(), &about) == 0 && about.f_type == NSFS_MAGIC) {
    return NetNamespace(std::move(file));
  }
  NetNamespace made = TRY(Create());
  const auto inside = TRY(made.Enter());
  if (mount(kOwnNamespace, path.c_str(), nullptr, MS_BIND, nullptr) < 0)
    return Errno("mount a network namespace at ", path);
  return made;
}

Result<> NetNamespace::Unpin(const std::string& path) {
  if (umount2(path.c_str(), MNT_DETACH) < 0 && errno != EINVAL && errno != ENOENT)
    return Errno("unmount ", path);
  return RemoveTree(path);
}

Result<std::shared_ptr<void>> NetNamespace::Enter() const {
  const auto previous = std::make_shared<Fd>(TRY(Open(kOwnNamespace, O_RDONLY)));
  if (setns(fd(), CLONE_NEWNET) < 0) return Errno("enter a network namespace");
  return std::shared_ptr<void>(nullptr, [previous](void*) {
    // A thread that stayed would make the husk's own sockets among the guests.
    if (setns(previous->get(), CLONE_NEWNET) < 0) std::abort();
  });
}

}  // namespace ramet::husk
