// The files that say which machine this is. `root` goes in front of each path.
#pragma once

#include <cstdint>
#include <string>

#include "lib/base/result.h"

namespace ramet::guest {

inline constexpr const char* kBootIdPath = "/proc/sys/kernel/random/boot_id";

// /etc/hostname, and the agent's line of /etc/hosts. The workload's own lines stay.
Result<> WriteHostName(const std::string& root, const std::string& name);

// Replaces the agent's line of /etc/resolv.conf, and keeps the others. The address is in host byte
// order.
Result<> WriteNameServer(const std::string& root, uint32_t address);

// The 32 digits of a version 4 UUID.
Result<std::string> NewUuid();

// /etc/machine-id, and D-Bus's copy if there is one.
Result<> WriteMachineId(const std::string& root, const std::string& id);

// The kernel's own file is read-only, so another must have been mounted over it.
Result<> WriteNewBootId(const std::string& root);

// Makes cloud-init treat its next run as the first on a new instance.
Result<> ForgetCloudInstance(const std::string& root);

}  // namespace ramet::guest
