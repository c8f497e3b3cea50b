#include "guest-agent/system/reboot.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest-agent/process/spawn.h"
#include "guest-agent/system/init.h"
#include "lib/base/fd.h"
#include "lib/base/file.h"

namespace ramet::guest {
namespace {

constexpr const char* kProfilePath = "/.ramet-profile";
constexpr size_t kMaxProfileBytes = size_t{64} << 20;

}  // namespace

Result<> RepairDisks(const Disks& disks, const std::string& modules_device) {
  if (modules_device.empty()) return {};
  TRY(Mount(modules_device, "/tools", "ext4", MS_RDONLY));
  const Fd null = TRY(Open("/dev/null", O_RDWR));
  for (const auto& [number, device] : disks) {
    if (device == modules_device) continue;
    const SpawnSpec repair{.argv = {"/tools/e2fsck", "-y", device}, .directory = "/"};
    // What it can't mend may still mount, and the kernel says why if it doesn't.
    waitpid(TRY(Spawn(repair, {null.get(), null.get(), STDERR_FILENO}, -1)), nullptr, 0);
  }
  if (umount("/tools") < 0) return Errno("unmount the modules");
  return {};
}

Result<> WriteProfile(const agent::Profile& profile) {
  const std::string draft = Cat(kProfilePath, ".new");
  const Fd file = TRY(Open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_NONBLOCK));
  TRY(WriteAll(file.get(), profile.SerializeAsString()).In("write ", draft));
  if (fsync(file.get()) < 0 || rename(draft.c_str(), kProfilePath) < 0 ||
      fsync(TRY(Open("/", O_RDONLY)).get()) < 0) {
    return Errno("save ", kProfilePath);
  }
  return {};
}

agent::Profile ReadProfile(const agent::Boot& otherwise) {
  agent::Profile profile;
  const Result<std::string> bytes = ReadFile(kProfilePath, kMaxProfileBytes);
  if (bytes && profile.ParseFromString(*bytes) && profile.has_boot()) return profile;
  profile.Clear();
  *profile.mutable_boot() = otherwise;
  return profile;
}

}  // namespace ramet::guest
