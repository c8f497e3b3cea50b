#include "guest-agent/system/growth.h"

#include <sys/resource.h>

#include "guest-agent/base/files.h"
#include "guest-agent/system/init.h"
#include "lib/base/file.h"
#include "lib/base/text.h"

namespace ramet::guest {
namespace {

constexpr std::chrono::seconds kGrowthTimeout(60);
// The first MiB of addresses isn't all memory.
constexpr uint64_t kFirmwareBytes = uint64_t{1} << 20;

uint64_t OnlineBytes() {
  constexpr std::string_view kLabel = "present  ";
  const Result<std::string> zones = ReadFile("/proc/zoneinfo");
  uint64_t pages = 0;
  for (const std::string_view line : Split(zones ? *zones : std::string_view(), '\n')) {
    if (line.starts_with(kLabel)) pages += ParseDecimal(line.substr(kLabel.size())).value_or(0);
  }
  return pages * 4096;
}

Result<> RaiseLimits() {
  constexpr const char* kThreadsMax = "/proc/sys/kernel/threads-max";
  // As the kernel has it: their stacks may take an eighth of memory.
  const uint64_t threads = ReadCounter("/proc/meminfo", "MemTotal:") / 128;
  if (threads <= ReadCounter(kThreadsMax)) return {};
  TRY(WriteFile(kThreadsMax, Cat(threads)));
  const rlimit processes{.rlim_cur = threads / 2, .rlim_max = threads / 2};
  if (setrlimit(RLIMIT_NPROC, &processes) < 0) return Errno("raise the limit on processes");
  ResizeMemoryFileSystems();
  return {};
}

}  // namespace

Result<> AdoptGrowth(EventLoop& loop, const agent::Grow& size) {
  const Deadline deadline = After(kGrowthTimeout);
  if (!loop.PollUntil([&] { return OnlineBytes() + kFirmwareBytes >= size.memory_bytes(); },
                      deadline)) {
    return Fail("the guest's kernel has taken only ", OnlineBytes() >> 20, " MiB of memory");
  }
  TRY(RaiseLimits());
  const auto has_disk = [&] {
    return 512 * ReadCounter("/sys/block/vda/size") >= size.disk_bytes();
  };
  if (!loop.PollUntil(has_disk, deadline))
    return Fail("the guest's kernel doesn't see its disk grow");
  return GrowFileSystem("/", size.disk_bytes());
}

}  // namespace ramet::guest
