#include "guest-agent/system/incidents.h"

#include <sys/statvfs.h>

#include <algorithm>

#include "guest-agent/base/files.h"
#include "lib/base/file.h"

namespace ramet::guest {
namespace {

// The least amount of console output that the VMM keeps. Beyond it, lines may be lost.
constexpr uint64_t kFloodBytes = uint64_t{32} << 10;
// ext4 refuses a write while it still counts a few blocks as free.
constexpr uint64_t kFullBytes = uint64_t{1} << 20;

// Whether a counter has grown by `by` since this last returned true, however long that took.
bool Increased(uint64_t& last, uint64_t now, uint64_t by = 1) {
  if (now < last + by) return false;
  last = now;
  return true;
}

bool IsFull(const std::string& mount) {
  struct statvfs disk {};
  return statvfs(mount.c_str(), &disk) == 0 && disk.f_blocks > 0 &&
         (disk.f_favail == 0 ||
          (disk.f_bavail * disk.f_frsize < kFullBytes && disk.f_bavail * 20 < disk.f_blocks));
}

}  // namespace

Result<> LimitProcesses(const std::string& cgroup) {
  return WriteFile(cgroup + "/pids.max", Cat(ReadCounter("/proc/sys/kernel/threads-max") * 7 / 8));
}

IncidentDetector::IncidentDetector(std::string cgroup, std::vector<std::string> mounts)
    : cgroup_(std::move(cgroup)), mounts_(std::move(mounts)) {
  Check();
}

Incidents IncidentDetector::Check() {
  Incidents found;
  if (Increased(kills_, ReadCounter("/proc/vmstat", "oom_kill "))) {
    found.push_back(agent::Incident::OUT_OF_MEMORY);
  }
  if (Increased(refusals_, ReadCounter(cgroup_ + "/pids.events", "max "))) {
    found.push_back(agent::Incident::TOO_MANY_PROCESSES);
  }
  if (std::ranges::any_of(mounts_, IsFull)) found.push_back(agent::Incident::OUT_OF_DISK);
  if (Increased(console_bytes_, ReadCounter("/proc/tty/driver/serial", " tx:"), kFloodBytes)) {
    found.push_back(agent::Incident::CONSOLE_FLOODED);
  }
  return found;
}

}  // namespace ramet::guest
