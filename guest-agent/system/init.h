// What the agent does as init: gets from the initramfs to a root as a distribution's init has it.
#pragma once

#include <sys/mount.h>

#include <string>

#include "lib/base/result.h"

namespace ramet::guest {

inline constexpr unsigned long kNoSuidDevExec = MS_NOSUID | MS_NODEV | MS_NOEXEC;

// Grows the file system on `device` to fill it, and makes it the root, with /proc, /sys, /dev and
// /run.
Result<> EnterImage(const std::string& device);

// For a mounted ext4 whose device has that size.
Result<> GrowFileSystem(const std::string& target, uint64_t bytes);
// Gives /run and /dev/shm their shares of the memory that the guest has now.
void ResizeMemoryFileSystems();

// Sets the guest's sysctls, and the agent's own limits, priority and memory locking.
Result<> ApplyTunables();

// Creates the mount point if it is missing.
Result<> Mount(const std::string& source, const std::string& target, const char* type,
               unsigned long flags, const char* options = "");

// Mounts an ext4 with its background initialization off, since each forked child would repeat that.
Result<> MountDisk(const std::string& device, const std::string& target);

// Bind-mounts an empty file from /run over `target`, so that writing there touches no disk.
Result<> BindMountTmpfsFile(const std::string& target);

}  // namespace ramet::guest
