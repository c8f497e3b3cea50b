#include "shim/husk/vmm/cgroup.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "lib/base/file.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/control/shape.h"

namespace ramet::husk {
namespace {

// For a VMM's heap and its buffers, and for a useful cache of its disks.
constexpr uint64_t kOverheadBytes = uint64_t{256} << 20;
// A few, one for each vCPU, and one for each fork whose memory is still being copied.
constexpr int kMaxThreads = 256;
constexpr uint64_t kPeriodMicros = 100'000;
constexpr uint32_t kDefaultWeight = 100;

// The kubelet gives its pods' cgroup, whose name varies, a weight of 39 for each processor.
uint32_t HeaviestSibling(const std::string& cgroup) {
  uint32_t weight = kDefaultWeight;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(cgroup + "/..", ignored)) {
    if (std::filesystem::equivalent(entry, cgroup, ignored)) continue;
    if (const Result<std::string> text = ReadFile(entry.path() / "cpu.weight")) {
      weight = std::max(weight, ParseDecimal(Trim(*text)).value_or(0));
    }
  }
  return weight;
}

Result<> ForbidSwap(const std::string& cgroup) {
  const std::string limit = cgroup + "/memory.swap.max";
  if (access(limit.c_str(), F_OK) == 0) return WriteFile(limit, "0");
  // A heading, and then a line for each device.
  if (const auto swaps = ReadFile("/proc/swaps"); swaps && std::ranges::count(*swaps, '\n') > 1) {
    LogWarning("guests' memory can reach swap, since ", limit, " is missing; turn swap off");
  }
  return {};
}

}  // namespace

Result<> Cgroup::MakeParent(const Options& options) {
  TRY(MakeDirectories(options.cgroup));
  for (const char* level : {"/..", ""}) {
    TRY(WriteFile(Cat(options.cgroup, level, "/cgroup.subtree_control"), "+cpu +memory +pids")
            .In("limit guests, which needs cgroup v2 with the cpu, memory and pids controllers"));
  }
  TRY(WriteFile(options.cgroup + "/cpu.weight", Cat(HeaviestSibling(options.cgroup))));
  TRY(ForbidSwap(options.cgroup));
  const uint64_t total = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (total <= options.reserved_memory_bytes) {
    return Fail("--reserved-memory leaves nothing of the node's ", total >> 20, " MiB");
  }
  return WriteFile(options.cgroup + "/memory.max", Cat(total - options.reserved_memory_bytes / 2));
}

Result<Fd> Cgroup::Create() const {
  TRY(MakeDirectories(path_));
  TRY(WriteFile(path_ + "/pids.max", Cat(kMaxThreads)));
  TRY(WriteFile(path_ + "/memory.max", Cat(kOverheadBytes)));
  TRY(AllowProcessors(1));
  return Open(path_, O_RDONLY | O_DIRECTORY);
}

void Cgroup::Remove() const { rmdir(path_.c_str()); }

Result<Process> Cgroup::FindProcess() const {
  const std::string pid = TRY(ReadFile(path_ + "/cgroup.procs"));
  if (pid.empty()) return Fail("the VMM has exited");
  Process process = TRY(Process::Find(static_cast<pid_t>(std::strtol(pid.c_str(), nullptr, 10))));
  // Still there, so the number wasn't given to another process in between.
  if (TRY(ReadFile(path_ + "/cgroup.procs")) != pid) return Fail("the VMM has exited");
  return process;
}

// What it has now may become layers, which stay charged to it for as long as others map them. Until
// the next capture, each of the guest's pages can then cost three more: a hole that is filled in a
// layer, the copy that compaction makes of that, and the private page that a write makes.
Result<> Cgroup::AllowMemory(const Shape& shape) const {
  const uint64_t now = std::strtoull(TRY(ReadFile(path_ + "/memory.current")).c_str(), nullptr, 10);
  const uint64_t page_tables = shape.memory_bytes() / 64;
  const uint64_t ledgers = DiskBytesOf(shape) / 4096;
  return WriteFile(path_ + "/memory.max",
                   Cat(now + 3 * shape.memory_bytes() + page_tables + ledgers + kOverheadBytes));
}

// One more for its devices and its copies.
Result<> Cgroup::AllowProcessors(uint32_t vcpus) const {
  return WriteFile(path_ + "/cpu.max", Cat((vcpus + 1) * kPeriodMicros, " ", kPeriodMicros));
}

Result<> Cgroup::LiftLimits() const {
  TRY(WriteFile(path_ + "/pids.max", "max"));
  return WriteFile(path_ + "/memory.max", "max");
}

bool Cgroup::KilledForMemory() const {
  const Result<std::string> events = ReadFile(path_ + "/memory.events");
  return events && events->find("oom_kill 0\n") == std::string::npos;
}

}  // namespace ramet::husk
