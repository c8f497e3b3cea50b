#include "test/bench/node/host.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "lib/base/file.h"
#include "test/bench/node/samples.h"

namespace ramet::bench {
namespace {

// The sum of the numbers that follow the word `key`.
double Sum(const char* path, std::string_view key) {
  std::ifstream file(path);
  double sum = 0;
  for (std::string word; file >> word;) {
    if (double value = 0; word == key && file >> value) sum += value;
  }
  return sum;
}

}  // namespace

Result<double> UsedBytes() {
  TRY(WriteFile("/proc/sys/vm/stat_refresh", "1"));
  // Free pages on the processors' own lists are not in MemAvailable, and can be many.
  return 1024 * (Sum("/proc/meminfo", "MemTotal:") - Sum("/proc/meminfo", "MemAvailable:")) -
         4096 * Sum("/proc/zoneinfo", "count:");
}

double PageFaults() { return Sum("/proc/vmstat", "pgfault"); }

Result<double> UsedDiskBytes(const std::string& path) {
  if (syncfs(TRY(Open(path, O_RDONLY)).get()) < 0) return Errno("sync ", path);
  const std::filesystem::space_info space = std::filesystem::space(path);
  return static_cast<double>(space.capacity - space.free);
}

Result<double> TimeCopy(int mebibytes) {
  const std::string memory(size_t{1} * mebibytes << 20, 'x');
  const Fd copy = TRY(Own(memfd_create("copy", MFD_CLOEXEC), "make a memfd"));
  const auto start = Clock::now();
  TRY(WriteAll(copy.get(), memory));
  return MillisSince(start);
}

Result<double> KvmStatistic(const husk::Options& options, const std::string& vmm,
                            const std::string& name) {
  const int pid = std::stoi(TRY(ReadFile(Cat(options.cgroup, "/", vmm, "/cgroup.procs"))));
  for (const auto& entry : std::filesystem::directory_iterator("/sys/kernel/debug/kvm")) {
    if (entry.path().filename().string().starts_with(Cat(pid, "-"))) {
      return std::stod(TRY(ReadFile(entry.path() / name)));
    }
  }
  return Fail("debugfs has no VM of process ", pid);
}

}  // namespace ramet::bench
