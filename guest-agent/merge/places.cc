#include "guest-agent/merge/places.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstring>

#include "lib/paths/paths.h"

namespace ramet::guest {

std::string PathOf(const agent::Step& step) { return paths::Join(step.root(), step.path()); }

Result<struct stat> Place::Stat() const {
  struct stat status {};
  if (fstatat(directory.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) < 0 && errno != ENOENT) {
    return Errno("look at it");
  }
  return status;
}

Result<> Place::SetAttributes(const agent::Inode& inode) const {
  const std::string path = ProcPath();
  // First, since it clears the set-ID bits and a file's capabilities.
  if (lchown(path.c_str(), inode.uid(), inode.gid()) < 0) return Errno("set its owner");
  std::string names(std::max<ssize_t>(llistxattr(path.c_str(), nullptr, 0), 0), '\0');
  if (!names.empty() && llistxattr(path.c_str(), names.data(), names.size()) < 0) {
    return Errno("list its attributes");
  }
  for (size_t at = 0; at < names.size(); at += std::strlen(&names[at]) + 1) {
    if (lremovexattr(path.c_str(), &names[at]) < 0) return Errno("remove ", &names[at]);
  }
  for (const agent::Attribute& each : inode.attributes()) {
    if (lsetxattr(path.c_str(), each.name().c_str(), each.value().data(), each.value().size(), 0) <
        0) {
      return Errno("set ", each.name());
    }
  }
  if (S_ISLNK(TRY(Stat()).st_mode) || chmod(path.c_str(), inode.mode() & ALLPERMS) == 0) return {};
  return Errno("set its mode");
}

std::string Places::FolderPath(const std::string& root) const {
  return prefix_ + paths::Join(root, kMergeFolder);
}

Result<Fd> Places::OpenBeneath(const std::string& root, const std::string& directory) {
  if (!roots_.contains(root)) roots_[root] = TRY(Open(prefix_ + root, O_RDONLY | O_DIRECTORY));
  const open_how how{.flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC,
                     .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
  const long fd = syscall(SYS_openat2, roots_[root].get(), directory.c_str(), &how, sizeof how);
  if (fd < 0 && errno == EXDEV) return Error{"another file system is mounted over it", EXDEV};
  return Own(fd, "open its directory");
}

Result<Place> Places::InFolder(const std::string& root, std::string name) {
  Fd folder = TRY(OpenBeneath(root, kMergeFolder));
  // The top of a volume is its user's, who could have put another there.
  if (struct stat status{}; fstat(folder.get(), &status) < 0 || status.st_uid != geteuid()) {
    return Fail(FolderPath(root), " is not the agent's");
  }
  return Place{std::move(folder), std::move(name)};
}

Result<Place> Places::Of(const agent::Step& step) {
  const std::string path = "/" + step.path();
  if (!paths::IsClean(path) || !paths::IsClean(step.root())) return Fail("the path is malformed");
  Fd directory = TRY(OpenBeneath(step.root(), "." + paths::Parent(path)));
  return Place{std::move(directory), path == "/" ? "." : path.substr(path.rfind('/') + 1)};
}

Result<> Places::Sync() const {
  for (const auto& [root, top] : roots_) {
    if (syncfs(top.get()) < 0) return Errno("write out ", root);
  }
  return {};
}

}  // namespace ramet::guest
