#include "guest-agent/system/init.h"

#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "guest-agent/base/files.h"
#include "lib/base/fd.h"
#include "lib/base/file.h"

namespace ramet::guest {
namespace {

// With `discard`, what is deleted leaves the node's disk, and every later fork and Branch.
constexpr const char* kExt4Options = "discard,noinit_itable,no_prefetch_block_bitmaps";
constexpr std::array<std::pair<const char*, const char*>, 7> kSysctls = {{
    // As in a container, any user may ping and listen on any port.
    {"net/ipv4/ip_unprivileged_port_start", "0"},
    {"net/ipv4/ping_group_range", "0 2147483647"},
    // The kernel's own limits are by the size of memory, or older than today's programs.
    {"fs/file-max", "9223372036854775807"},
    {"fs/inotify/max_user_instances", "1024"},
    {"fs/inotify/max_user_watches", "524288"},
    {"kernel/pid_max", "4194304"},
    {"vm/max_map_count", "1048576"},
}};
// Debian 12's kernel headers don't export it.
constexpr unsigned long kExt4ResizeFs = _IOW('f', 16, uint64_t);
constexpr uint64_t kBlockBytes = 4096;

constexpr unsigned long kRunFlags = MS_NOSUID | MS_NODEV | MS_NOATIME;
constexpr unsigned long kShmFlags = MS_NOSUID | MS_NODEV;
constexpr const char* kRunOptions = "mode=755,size=25%";
constexpr const char* kShmOptions = "mode=1777,size=50%";

// Mounts a tmpfs on /run, and copies the image's /run into it: images keep directories there for
// their servers, such as /run/postgresql.
Result<> MountRun() {
  namespace fs = std::filesystem;
  TRY(MakeDirectories("/run"));
  const Fd original = TRY(Open("/run", O_RDONLY | O_DIRECTORY));
  TRY(Mount("tmpfs", "/run", "tmpfs", kRunFlags, kRunOptions));

  const std::string from = Cat("/proc/self/fd/", original.get());
  std::error_code error;
  fs::recursive_directory_iterator entry(from, error);
  for (; !error && entry != end(entry); entry.increment(error)) {
    const std::string to = "/run" + entry->path().string().substr(from.size());
    struct stat status {};
    if (lstat(entry->path().c_str(), &status) < 0) return Errno("copy ", to);
    if (S_ISDIR(status.st_mode)) {
      fs::create_directory(to, error);
    } else if (S_ISREG(status.st_mode) || S_ISLNK(status.st_mode)) {
      fs::copy(entry->path(), to, fs::copy_options::copy_symlinks, error);
    } else {
      continue;
    }
    if (error) break;
    if (lchown(to.c_str(), status.st_uid, status.st_gid) < 0 ||
        (!S_ISLNK(status.st_mode) && chmod(to.c_str(), status.st_mode & ALLPERMS) < 0)) {
      return Errno("copy ", to);
    }
  }
  if (error) return Fail("copy the image's /run: ", error.message());
  return {};
}

Result<> MountKernelFileSystems() {
  TRY(Mount("proc", "/proc", "proc", kNoSuidDevExec));
  TRY(Mount("sysfs", "/sys", "sysfs", kNoSuidDevExec));
  TRY(Mount("fusectl", "/sys/fs/fuse/connections", "fusectl", kNoSuidDevExec));
  TRY(Mount("devtmpfs", "/dev", "devtmpfs", MS_NOSUID));
  TRY(Mount("devpts", "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"));
  TRY(Mount("tmpfs", "/dev/shm", "tmpfs", kShmFlags, kShmOptions));
  TRY(Mount("mqueue", "/dev/mqueue", "mqueue", kNoSuidDevExec));
  for (const auto& [target, link] :
       {std::pair("/proc/self/fd", "/dev/fd"), std::pair("/proc/self/fd/0", "/dev/stdin"),
        std::pair("/proc/self/fd/1", "/dev/stdout"), std::pair("/proc/self/fd/2", "/dev/stderr")}) {
    if (symlink(target, link) < 0) return Errno("make ", link);
  }
  TRY(MountRun());
  // The kernel lets a user namespace mount a /proc only if there is one with nothing mounted over
  // its files, and the first has that over its boot_id.
  TRY(Mount("proc", "/run/ramet/.proc", "proc", kNoSuidDevExec));
  return Mount("", "/", "", MS_SHARED | MS_REC);
}

}  // namespace

Result<> Mount(const std::string& source, const std::string& target, const char* type,
               unsigned long flags, const char* options) {
  if (!Exists(target)) TRY(MakeDirectories(target));
  if (mount(source.c_str(), target.c_str(), type, flags, options) < 0) {
    return Errno("mount ", source, " on ", target);
  }
  return {};
}

Result<> MountDisk(const std::string& device, const std::string& target) {
  return Mount(device, target, "ext4", MS_NOATIME, kExt4Options);
}

Result<> GrowFileSystem(const std::string& target, uint64_t bytes) {
  // Under noinit_itable, growing would zero every new inode table at once. So that option is lifted
  // meanwhile, and init_itable=1000 slows the thread that zeroes them in the background.
  TRY(Mount("", target, "", MS_REMOUNT | MS_NOATIME, "init_itable=1000"));
  uint64_t blocks = bytes / kBlockBytes;
  Result<> grown;
  if (ioctl(TRY(Open(target, O_RDONLY)).get(), kExt4ResizeFs, &blocks) < 0) {
    grown = Errno("grow the file system to ", bytes, " bytes");
  }
  TRY(Mount("", target, "", MS_REMOUNT | MS_NOATIME, kExt4Options));
  return grown;
}

// The workload may have put something else there.
void ResizeMemoryFileSystems() {
  (void)Mount("", "/run", "", MS_REMOUNT | kRunFlags, kRunOptions);
  (void)Mount("", "/dev/shm", "", MS_REMOUNT | kShmFlags, kShmOptions);
}

Result<> EnterImage(const std::string& device) {
  TRY(MountDisk(device, "/image"));
  const off_t bytes = lseek(TRY(Open(device, O_RDONLY)).get(), 0, SEEK_END);
  if (bytes < 0) return Errno("measure ", device);
  TRY(GrowFileSystem("/image", bytes));
  // pivot_root doesn't work on the initramfs, so the image is mounted over it.
  if (chdir("/image") < 0 || mount(".", "/", nullptr, MS_MOVE, nullptr) < 0 || chroot(".") < 0 ||
      chdir("/") < 0) {
    return Errno("make the image the root");
  }
  if (mkdir("/tmp", 0) == 0 && chmod("/tmp", 01777) < 0) return Errno("make /tmp");
  return MountKernelFileSystems();
}

Result<> BindMountTmpfsFile(const std::string& target) {
  std::string backing = target;
  std::ranges::replace(backing, '/', '-');
  backing = "/run/ramet/.files/" + backing.substr(1);
  TRY(Overwrite(backing, ""));

  // An image can have a link here, into a /run that its own init would have filled.
  struct stat status {};
  if (lstat(target.c_str(), &status) < 0 || !S_ISREG(status.st_mode)) {
    unlink(target.c_str());
    TRY(Overwrite(target, ""));
  }
  return Mount(backing, target, "", MS_BIND);
}

Result<> ApplyTunables() {
  for (const auto& [name, value] : kSysctls) TRY(WriteFile(Cat("/proc/sys/", name), value));

  const rlimit files{.rlim_cur = 1 << 16, .rlim_max = 1 << 20};
  if (setrlimit(RLIMIT_NOFILE, &files) < 0) return Errno("raise the limit on open files");
  // A busy workload must not delay a freeze. Commands don't inherit the priority.
  const sched_param none{};
  if (sched_setscheduler(0, SCHED_OTHER | SCHED_RESET_ON_FORK, &none) < 0 ||
      setpriority(PRIO_PROCESS, 0, -20) < 0) {
    return Errno("raise the agent's priority");
  }
  // Pages that are faulted in now are shared by all children. The agent needs no other protection
  // from a shortage of memory, since the kernel's OOM killer never picks PID 1.
  mallopt(M_TRIM_THRESHOLD, 1 << 20);
  if (mlockall(MCL_CURRENT) < 0) return Errno("lock the agent in memory");
  return {};
}

}  // namespace ramet::guest
