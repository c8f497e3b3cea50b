#include "lib/base/fd.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

namespace ramet {

Fd& Fd::operator=(Fd&& other) noexcept {
  const Fd old(std::exchange(fd_, other.Release()));
  return *this;
}

Fd::~Fd() {
  if (fd_ >= 0) close(fd_);
}

Result<Fd> Own(long fd, std::string_view operation) {
  if (fd < 0) return Errno(operation);
  return Fd(static_cast<int>(fd));
}

Result<Fd> Open(const std::string& path, int flags, mode_t mode) {
  Fd fd(open(path.c_str(), flags | O_CLOEXEC, mode));
  if (!fd) return Errno("open ", path);
  return fd;
}

Result<Fd> Duplicate(int fd) { return Own(fcntl(fd, F_DUPFD_CLOEXEC, 0), "copy a descriptor"); }

Result<std::pair<Fd, Fd>> SocketPair(int type) {
  std::array<int, 2> fds{};
  if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, fds.data()) < 0) return Errno("socketpair");
  return std::pair(Fd(fds[0]), Fd(fds[1]));
}

Result<> Poll(std::span<pollfd> fds, Deadline deadline) {
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    const auto timeout = static_cast<int>(std::clamp<int64_t>(left.count(), 0, INT_MAX));
    const int ready = poll(fds.data(), fds.size(), timeout);
    if (ready > 0) return {};
    if (ready < 0 && errno != EINTR) return Errno("poll");
    if (ready == 0 && Clock::now() >= deadline) return Error{"timed out", ETIMEDOUT};
  }
}

Result<> Poll(int fd, short events, Deadline deadline) {
  pollfd entry{.fd = fd, .events = events};
  return Poll({&entry, 1}, deadline);
}

Result<> WriteAll(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(fd, bytes.data(), bytes.size()));
    if (count < 0) return Errno("write");
    bytes.remove_prefix(count);
  }
  return {};
}

Result<> WriteAllAt(int fd, std::string_view bytes, uint64_t offset) {
  while (!bytes.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset)));
    if (count < 0) return Errno("write");
    bytes.remove_prefix(count);
    offset += count;
  }
  return {};
}

}  // namespace ramet
