// The kernel's modules: the drivers that every guest needs, and the rest when something asks.
#pragma once

#include <string>

#include "lib/base/result.h"

namespace ramet::guest {

// Loads the initramfs's drivers and frees their files, and mounts /dev and /sys.
Result<> LoadDrivers();

// Mounts `device` on /lib/modules/<release>, has the kernel call the modprobe there, and makes the
// device nodes whose opening loads a module. With no device, the kernel calls nothing.
Result<> LoadModulesOnDemand(const std::string& device);

}  // namespace ramet::guest
