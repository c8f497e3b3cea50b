// File descriptors, and I/O on them that finishes or fails.
#pragma once

#include <poll.h>
#include <sys/types.h>

#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "lib/base/result.h"
#include "lib/base/time.h"

namespace ramet {

// Owns a descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.Release()) {}
  Fd& operator=(Fd&& other) noexcept;
  ~Fd();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int Release() { return std::exchange(fd_, -1); }

 private:
  int fd_ = -1;
};

// Takes what a system call returned: `Own(eventfd(0, EFD_CLOEXEC), "make an eventfd")`.
Result<Fd> Own(long fd, std::string_view operation);

// These three set close-on-exec.
Result<Fd> Open(const std::string& path, int flags, mode_t mode = 0600);
Result<Fd> Duplicate(int fd);
Result<std::pair<Fd, Fd>> SocketPair(int type);

// Waits until one of `fds` is ready, or fails with ETIMEDOUT.
Result<> Poll(std::span<pollfd> fds, Deadline deadline);
Result<> Poll(int fd, short events, Deadline deadline);

// For files and blocking descriptors.
Result<> WriteAll(int fd, std::string_view bytes);
Result<> WriteAllAt(int fd, std::string_view bytes, uint64_t offset);

}  // namespace ramet
