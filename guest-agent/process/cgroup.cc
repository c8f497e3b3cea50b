#include "guest-agent/process/cgroup.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "guest-agent/process/procfs.h"
#include "lib/base/file.h"
#include "lib/base/text.h"

namespace ramet::guest {
namespace {

constexpr std::chrono::microseconds kFirstWait(100), kLongestNap(4000);
constexpr std::chrono::seconds kLongestWait(1);

Result<> AddMembers(const std::string& list, std::vector<pid_t>& pids) {
  const auto text = ReadFile(list);
  // A threaded group has no list of processes: they are in its parent's.
  if (!text) return text.error().code == EOPNOTSUPP ? Result<>() : text.error();
  for (const std::string_view line : Split(*text, '\n')) {
    if (const auto pid = ParseDecimal(line); pid > 0) pids.push_back(static_cast<pid_t>(*pid));
  }
  return {};
}

}  // namespace

Result<Cgroup> Cgroup::Create(const std::string& path) {
  TRY(MakeDirectories(path));
  Cgroup group;
  group.path_ = path;
  group.directory_ = TRY(Open(path, O_RDONLY | O_DIRECTORY));
  group.freeze_ = TRY(Open(path + "/cgroup.freeze", O_WRONLY));
  group.events_ = TRY(Open(path + "/cgroup.events", O_RDONLY));
  group.subtree_control_ = TRY(Open(path + "/cgroup.subtree_control", O_RDONLY));
  return group;
}

Result<> Cgroup::Freeze(EventLoop& loop, Deadline deadline) const {
  TRY(WriteAll(freeze_.get(), "1").In("freeze the workload"));
  for (Clock::duration wait = kFirstWait;;
       wait = std::min<Clock::duration>(2 * wait, kLongestWait)) {
    std::array<char, 128> text;
    const ssize_t count = pread(events_.get(), text.data(), text.size(), 0);
    if (count < 0) return Errno("read cgroup.events");
    if (std::string_view(text.data(), count).find("frozen 1") != std::string_view::npos) return {};
    // The kernel holds back an event that comes within about 10 ms of the one before.
    if (wait < kLongestNap) {
      pollfd changed{.fd = events_.get(), .events = POLLPRI};
      const timespec nap{.tv_nsec = std::chrono::nanoseconds(wait).count()};
      ppoll(&changed, 1, &nap, nullptr);
      continue;
    }
    if (loop.RunUntilReady(events_.get(), EPOLLPRI, std::min(After(wait), deadline))) continue;
    // A thread can wait in the kernel for one that is frozen, as a FUSE client does for its server.
    // It never counts as frozen, but it will freeze before it leaves the kernel.
    const Result<std::vector<pid_t>> threads = Members("/cgroup.threads");
    if (threads && std::ranges::none_of(*threads, IsRunnable)) return {};
    if (Clock::now() >= deadline) {
      return Error{"the workload didn't freeze in time: one of its processes is busy in the kernel",
                   ETIMEDOUT};
    }
  }
}

Result<> Cgroup::Thaw() const { return WriteAll(freeze_.get(), "0").In("thaw the workload"); }

bool Cgroup::TakesProcesses() const {
  char first = '\n';
  return pread(subtree_control_.get(), &first, 1, 0) >= 0 && first == '\n';
}

Result<std::vector<pid_t>> Cgroup::Members(const char* list) const {
  std::vector<pid_t> pids;
  TRY(AddMembers(path_ + list, pids));
  std::error_code error;
  std::filesystem::recursive_directory_iterator entry(path_, error);
  for (; !error && entry != end(entry); entry.increment(error)) {
    if (entry->is_directory(error)) TRY(AddMembers(entry->path().string() + list, pids));
  }
  if (error) return Fail("list ", path_, ": ", error.message());
  // The kernel may list a process twice.
  std::ranges::sort(pids);
  pids.erase(std::unique(pids.begin(), pids.end()), pids.end());
  return pids;
}

Result<> Cgroup::MoveProcessesFrom(const Cgroup& other) const {
  // A process can fork between being listed and being moved.
  constexpr int kMaxRounds = 100;
  for (int round = 0; round < kMaxRounds; ++round) {
    const std::vector<pid_t> pids = TRY(other.Processes());
    if (pids.empty()) return {};
    for (const pid_t pid : pids) {
      Result<> moved = WriteFile(path_ + "/cgroup.procs", Cat(pid));
      if (!moved && moved.error().code != ESRCH) return moved;
    }
  }
  return Fail("the processes in ", other.path_, " keep multiplying");
}

}  // namespace ramet::guest
