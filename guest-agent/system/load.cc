#include "guest-agent/system/load.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include <cstdlib>

#include "guest-agent/base/files.h"
#include "lib/base/file.h"

namespace ramet::guest {

agent::Load LoadMeter::Measure() {
  agent::Load load;
  load.set_cpus(sysconf(_SC_NPROCESSORS_ONLN));

  if (Result<std::string> stat = ReadFile("/proc/stat"); stat && stat->starts_with("cpu ")) {
    enum Column : uint8_t { kIdle = 3, kWaitingForDisk = 4, kColumns = 8 };
    uint64_t ticks = 0, busy = 0;
    char* rest = stat->data() + 3;
    for (int column = 0; column < kColumns; ++column) {
      const uint64_t value = strtoull(rest, &rest, 10);
      ticks += value;
      if (column != kIdle && column != kWaitingForDisk) busy += value;
    }
    if (ticks > ticks_ && busy >= busy_ticks_) {
      load.set_cpu_percent(100.0F * static_cast<float>(busy - busy_ticks_) /
                           static_cast<float>(ticks - ticks_));
    }
    ticks_ = ticks;
    busy_ticks_ = busy;
  }

  const auto memory = [](const char* label) { return 1024 * ReadCounter("/proc/meminfo", label); };
  load.set_memory_bytes(memory("MemTotal:"));
  load.set_used_memory_bytes(load.memory_bytes() - memory("MemAvailable:"));
  load.set_cached_bytes(memory("Cached:"));

  if (struct statvfs disk{}; statvfs("/", &disk) == 0) {
    load.set_disk_bytes(disk.f_blocks * disk.f_frsize);
    load.set_used_disk_bytes((disk.f_blocks - disk.f_bfree) * disk.f_frsize);
  }
  return load;
}

}  // namespace ramet::guest
