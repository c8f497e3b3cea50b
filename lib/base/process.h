// Child processes, held by pidfd so that a recycled PID is never signalled.
#pragma once

#include <string>
#include <vector>

#include "lib/base/fd.h"

namespace ramet {

struct Command {
  // The program is looked up in PATH. No shell is involved.
  std::vector<std::string> argv;
  // "NAME=value", over this process's environment.
  std::vector<std::string> env;
  // The child's descriptors 0, 1, 2 and so on. It gets no others; -1 gives /dev/null.
  std::vector<int> fds;
};

// As execve takes its arguments and its environment. They point into `strings`.
std::vector<char*> Pointers(const std::vector<std::string>& strings);

// Destruction neither kills nor reaps it.
class Process {
 public:
  static Result<Process> Spawn(const Command& command);
  // A process that needn't be a child. The caller must then check that it is the one it meant.
  static Result<Process> Find(pid_t pid);

  pid_t pid() const { return pid_; }
  // Readable once the process has ended.
  int fd() const { return fd_.get(); }

  void Kill() const;
  // The exit code, or 128 plus the signal; -1 if it wasn't a child or has been waited for.
  Result<int> Wait(Deadline deadline) const;

 private:
  Process(pid_t pid, Fd fd) : pid_(pid), fd_(std::move(fd)) {}

  pid_t pid_;
  Fd fd_;
};

// Runs a program to its end and returns its output, of at most 16 MiB. A failure quotes the end
// of its error output. It is killed at the deadline. Of `command.fds` it gets only the first.
Result<std::string> RunProgram(Command command, Deadline deadline);

}  // namespace ramet
