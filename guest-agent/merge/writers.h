// Which files the guest's processes could write to at any moment.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>

#include "lib/base/result.h"

namespace ramet::guest {

// By device and inode, a process that has the file open for writing, or mapped so: "vim (pid 12)".
using Writers = std::map<std::pair<dev_t, ino_t>, std::string>;
// It asks no file system, since the server of one may be frozen.
Result<Writers> FindWriters();

}  // namespace ramet::guest
