// The kernel's modules: the drivers that every guest needs, and the rest when something asks.
#pragma once

#include <string>

#include "lib/base/result.h"

namespace ramet::guest {

// A link to the modules' disk, which also has BusyBox and the script of builds' steps.
inline constexpr const char* kToolsDirectory = "/run/ramet/.tools";

// Loads the initramfs's drivers and frees their files, and mounts /dev and /sys.
Result<> LoadDrivers();

// Mounts `device` on /lib/modules/<release>, has the kernel call the modprobe there, and makes the
// device nodes whose opening loads a module. With no device, the kernel calls nothing.
Result<> LoadModulesOnDemand(const std::string& device);

}  // namespace ramet::guest
