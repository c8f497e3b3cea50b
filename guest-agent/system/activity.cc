#include "guest-agent/system/activity.h"

#include "guest-agent/base/files.h"

namespace ramet::guest {

Usage MeasureUsage(const std::string& cgroup) {
  const std::string eth0 = "/sys/class/net/eth0/statistics/";
  return {.at = Clock::now(),
          .cpu_us = ReadCounter(cgroup + "/cpu.stat", "usage_usec "),
          .disk_bytes = 1024 * (ReadCounter("/proc/vmstat", "pgpgin ") +
                                ReadCounter("/proc/vmstat", "pgpgout ")),
          .network_bytes = ReadCounter(eth0 + "rx_bytes") + ReadCounter(eth0 + "tx_bytes")};
}

bool IsBusy(const Usage& before, const Usage& after) {
  const double seconds = std::chrono::duration<double>(after.at - before.at).count();
  const auto exceeds = [&](uint64_t Usage::*total, uint64_t per_second) {
    return after.*total > before.*total + static_cast<uint64_t>(per_second * seconds);
  };
  // Well above a database's or an init system's housekeeping.
  return exceeds(&Usage::cpu_us, 100'000) || exceeds(&Usage::disk_bytes, 256 << 10) ||
         exceeds(&Usage::network_bytes, 4 << 10);
}

}  // namespace ramet::guest
