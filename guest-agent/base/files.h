// File operations for the path of a fork, where every dirtied page is paid for by each child.
#pragma once

#include <string>
#include <vector>

#include "lib/base/result.h"

namespace ramet::guest {

Result<> MakeParents(const std::string& path);

// Replaces a file's contents, reusing its page, or creates it and its parents. It works on a file
// that is a mount point, which can't be renamed over.
Result<> Overwrite(const std::string& path, std::string_view contents);

// The sorted names in a directory. One that doesn't exist is empty.
Result<std::vector<std::string>> ListDirectory(const std::string& path);

bool Exists(const std::string& path);

// The number after `label` in one of the kernel's files, or zero, since the workload can hide any.
uint64_t ReadCounter(const std::string& path, std::string_view label = "");

}  // namespace ramet::guest
