#include "guest-agent/system/modules.h"

#include <fcntl.h>
#include <linux/major.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>

#include "guest-agent/base/files.h"
#include "guest-agent/system/init.h"
#include "lib/base/fd.h"
#include "lib/base/file.h"

namespace ramet::guest {
namespace {

struct MiscDevice {
  const char* path;
  int minor;
  mode_t mode;
};
// With the modes that udev gives them.
constexpr std::array<MiscDevice, 7> kMiscDevices = {{{"/dev/autofs", 235, 0644},
                                                     {"/dev/btrfs-control", 234, 0600},
                                                     {"/dev/cuse", 203, 0600},
                                                     {"/dev/fuse", 229, 0666},
                                                     {"/dev/loop-control", 237, 0600},
                                                     {"/dev/mapper/control", 236, 0600},
                                                     {"/dev/net/tun", 200, 0666}}};

Result<> MakeNode(const MiscDevice& device) {
  TRY(MakeParents(device.path));
  if ((mknod(device.path, S_IFCHR, makedev(MISC_MAJOR, device.minor)) < 0 && errno != EEXIST) ||
      chmod(device.path, device.mode) < 0) {
    return Errno("make ", device.path);
  }
  return {};
}

}  // namespace

Result<> LoadDrivers() {
  const std::vector<std::string> names = TRY(ListDirectory("/modules"));
  if (names.empty()) return Fail("this isn't a Ramet guest: there is nothing in /modules");
  for (const std::string& name : names) {
    const std::string path = "/modules/" + name;
    const Fd file = TRY(Open(path, O_RDONLY));
    if (syscall(SYS_finit_module, file.get(), "", 0) < 0) return Errno("load ", path);
    unlink(path.c_str());
  }
  TRY(Mount("devtmpfs", "/dev", "devtmpfs", MS_NOSUID));
  return Mount("sysfs", "/sys", "sysfs", kNoSuidDevExec);
}

Result<> LoadModulesOnDemand(const std::string& device) {
  constexpr const char* kSetting = "/proc/sys/kernel/modprobe";
  for (const MiscDevice& each : kMiscDevices) TRY(MakeNode(each));
  if (device.empty()) return WriteFile(kSetting, "\n");
  utsname names{};
  uname(&names);
  const std::string directory = Cat("/lib/modules/", names.release);
  TRY(Mount(device, directory, "ext4", MS_RDONLY | MS_NOSUID | MS_NODEV));
  TRY(MakeParents(kToolsDirectory));
  TRY(RemoveTree(kToolsDirectory));
  if (symlink(directory.c_str(), kToolsDirectory) < 0) return Errno("make ", kToolsDirectory);
  return WriteFile(kSetting, directory + "/modprobe");
}

}  // namespace ramet::guest
