#include "guest-agent/system/volumes.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "guest-agent/base/files.h"
#include "guest-agent/system/init.h"
#include "lib/base/fd.h"
#include "lib/base/file.h"

namespace ramet::guest {
namespace {

// linux/fs.h, which has it, clashes with sys/mount.h.
constexpr unsigned long kBlockDiscard = _IO(0x12, 119);

// Follows the image's links, such as /var/run, so that an overlap shows in the paths.
Result<std::string> MountPoint(const std::string& path) {
  std::error_code error;
  std::string real = std::filesystem::weakly_canonical(path, error);
  if (error) return Fail("the volume at ", path, ": ", error.message());
  if (real.ends_with('/')) real.pop_back();
  if (!real.starts_with('/')) return Fail("a volume can't be mounted at \"", path, "\"");
  return real;
}

bool Within(const std::string& inner, const std::string& outer) {
  return (inner + "/").starts_with(outer + "/");
}

}  // namespace

Result<Disks> FindDisks() {
  Disks disks;
  // The kernel names them in the order of their slots, and there are fewer slots than letters.
  for (const std::string& name : TRY(ListDirectory("/sys/block"))) {
    if (name.starts_with("vd")) disks[name.back() - 'a'] = "/dev/" + name;
  }
  return disks;
}

Result<> Volumes::MountAll(const agent::Boot& request, const Disks& disks, const User& owner,
                           bool empty) {
  for (const agent::Boot::Volume& wanted : request.volumes()) {
    Volume volume{.path = TRY(MountPoint(wanted.mount_path())),
                  .fresh = wanted.fresh(),
                  .uid = owner.uid,
                  .gid = owner.gid};
    for (const uint32_t number : wanted.disks()) {
      if (!disks.contains(number)) return Fail("the machine has no disk ", number);
      volume.devices.push_back(disks.at(number));
      volume.numbers.push_back(number);
    }
    if (volume.devices.empty()) return Fail("the volume at ", volume.path, " has no disk");
    for (const Volume& other : volumes_) {
      if (Within(volume.path, other.path) || Within(other.path, volume.path)) {
        return Fail("the volumes at ", volume.path, " and ", other.path, " overlap");
      }
    }
    // It takes the mode of the directory that it covers, so a volume over /tmp stays writable by
    // all.
    struct stat covered {};
    if (stat(volume.path.c_str(), &covered) == 0) {
      volume.mode = (covered.st_mode & ALLPERMS) | S_IRWXU;
    }
    TRY(empty ? MountEmpty(volume) : MountAsItIs(volume));
    volumes_.push_back(std::move(volume));
  }
  return {};
}

void Volumes::NoteOrder(agent::Boot& request) const {
  for (int i = 0; const Volume& volume : volumes_) {
    request.mutable_volumes(i++)->mutable_disks()->Assign(volume.numbers.begin(),
                                                          volume.numbers.end());
  }
}

std::vector<std::string> Volumes::Mounts() const {
  std::vector<std::string> mounts = {"/"};
  for (const Volume& volume : volumes_) mounts.push_back(volume.path);
  return mounts;
}

bool Volumes::any_fresh() const { return std::ranges::any_of(volumes_, &Volume::fresh); }

Result<> Volumes::MountAsItIs(const Volume& volume) {
  TRY(MountDisk(volume.devices.front(), volume.path));
  // Programs such as initdb refuse a directory that isn't empty.
  rmdir((volume.path + "/lost+found").c_str());
  return {};
}

Result<> Volumes::MountEmpty(const Volume& volume) {
  TRY(MountAsItIs(volume));
  if (chown(volume.path.c_str(), volume.uid, volume.gid) < 0 ||
      chmod(volume.path.c_str(), volume.mode) < 0) {
    return Errno("set the owner and mode of ", volume.path);
  }
  return {};
}

Result<> Volumes::EraseNextDisk(Volume& volume) {
  for (size_t tried = 0; tried < volume.devices.size(); ++tried) {
    std::ranges::rotate(volume.devices, volume.devices.begin() + 1);
    std::ranges::rotate(volume.numbers, volume.numbers.begin() + 1);
    const std::string& device = volume.devices.front();
    // A file system holds its device exclusively until its last file is closed.
    const Result<Fd> disk = Open(device, O_RDWR | O_EXCL);
    if (!disk && disk.error().code == EBUSY) continue;
    if (!disk) return disk.error();
    std::array<off_t, 2> range{0, lseek(disk->get(), 0, SEEK_END)};
    if (ioctl(disk->get(), kBlockDiscard, range.data()) < 0) return Errno("erase ", device);
    return {};
  }
  return Fail("the Fresh volume at ", volume.path, " has no disk left: processes from ",
              volume.devices.size(),
              " generations have files or working directories in it; close those of one");
}

Result<> Volumes::ReplaceFresh() {
  for (Volume& volume : volumes_) {
    if (!volume.fresh) continue;
    // The workload may have unmounted it, and even removed the directory.
    if (struct stat top{}; stat(volume.path.c_str(), &top) == 0) {
      volume.uid = top.st_uid;
      volume.gid = top.st_gid;
      volume.mode = top.st_mode & ALLPERMS;
      if (umount2(volume.path.c_str(), MNT_DETACH) < 0 && errno != EINVAL) {
        return Errno("unmount ", volume.path);
      }
    }
    TRY(EraseNextDisk(volume));
    TRY(MountEmpty(volume));
  }
  return {};
}

}  // namespace ramet::guest
