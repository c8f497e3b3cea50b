// Starting a process at the least cost to a guest whose every page is copy-on-write.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "guest-agent/base/users.h"

namespace ramet::guest {

struct SpawnSpec {
  std::vector<std::string> argv;
  // The whole environment, as "NAME=value".
  std::vector<std::string> env;
  // Where to look for a program whose name has no slash.
  std::string search_path;
  std::string directory;
  User user;
  // If set, the process leads a new session, with its standard input as the controlling terminal.
  bool on_terminal = false;
  // If set, files' modes don't hold it back, though what it makes is its user's.
  bool overrides_modes = false;
};

// Starts a process in a new process group. `cgroup` is the descriptor of its cgroup's directory, or
// -1 for the caller's cgroup. Returns once execve has succeeded, so that cgroup must not be frozen.
Result<pid_t> Spawn(const SpawnSpec& spec, const std::array<int, 3>& stdio, int cgroup);

}  // namespace ramet::guest
