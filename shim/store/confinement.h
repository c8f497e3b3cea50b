// Programs that read what an untrusted image holds.
#pragma once

#include "lib/base/process.h"

namespace ramet::store {

// The same program, able to give files any owner and mode, but seeing only `directories` and a
// read-only /usr. It has no network, can use no device, and ends with the thread that starts it.
Command Confined(const std::vector<std::string>& argv, const std::vector<std::string>& directories);

}  // namespace ramet::store
