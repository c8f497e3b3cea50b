#include "test/bench/node/meter.h"

#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <sstream>

#include "lib/base/file.h"
#include "test/bench/node/host.h"
#include "test/bench/node/samples.h"

namespace ramet::bench {
namespace {

constexpr uint64_t kPeriodNanos = 25'000;
// The ring follows one page of its own description. It holds 17 s.
constexpr size_t kRingOffset = 4096, kRingBytes = size_t{16} << 20;
constexpr size_t kMaxKallsymsBytes = size_t{64} << 20;

// A kernel's functions, by their addresses.
using Symbols = std::map<uint64_t, std::string>;

struct Profiler {
  Symbols node;
  Symbols guest;
  Fd calls;
  Fd clock;
  perf_event_mmap_page* ring = nullptr;
};
Profiler* profiler = nullptr;

struct Tick {
  perf_event_header header;
  uint64_t address;
  uint32_t process;
  uint32_t thread;
};

Symbols ParseSymbols(const std::string& kallsyms) {
  Symbols symbols = {{0, "?"}};
  std::istringstream lines(kallsyms);
  for (std::string line; std::getline(lines, line);) {
    // Sixteen digits, the type, the name, and after a tab its module.
    if (line.size() < 20 || (line[17] != 't' && line[17] != 'T')) continue;
    symbols[std::stoull(line, nullptr, 16)] = line.substr(19, line.find('\t') - 19);
  }
  return symbols;
}

Result<Fd> OpenEvent(perf_event_attr event) {
  event.size = sizeof event;
  event.disabled = 1;
  const long fd = syscall(SYS_perf_event_open, &event, -1, 0, -1, PERF_FLAG_FD_CLOEXEC);
  return Own(static_cast<int>(fd), "open a performance event");
}

std::string Function(const Tick& tick) {
  const auto find = [&](const Symbols& in) { return std::prev(in.upper_bound(tick.address)); };
  switch (tick.header.misc & PERF_RECORD_MISC_CPUMODE_MASK) {
    case PERF_RECORD_MISC_KERNEL:
      return find(profiler->node)->second;
    case PERF_RECORD_MISC_GUEST_KERNEL:
      return "guest: " + find(profiler->guest)->second;
    case PERF_RECORD_MISC_GUEST_USER:
      return "guest: (programs)";
    default:
      return "(its own code)";
  }
}

std::vector<Tick> TakeTicks() {
  perf_event_mmap_page& ring = *profiler->ring;
  const char* data = reinterpret_cast<const char*>(&ring) + kRingOffset;
  const uint64_t head = std::atomic_ref(ring.data_head).load();
  std::vector<Tick> ticks;
  for (uint64_t at = ring.data_tail; at < head;) {
    Tick tick{};
    for (size_t i = 0; i < sizeof tick; ++i) {
      reinterpret_cast<char*>(&tick)[i] = data[(at + i) % kRingBytes];
    }
    if (tick.header.type == PERF_RECORD_SAMPLE) ticks.push_back(tick);
    at += tick.header.size;
  }
  std::atomic_ref(ring.data_tail).store(head);
  return ticks;
}

void Control(unsigned long request) {
  for (const Fd* event : {&profiler->calls, &profiler->clock}) ioctl(event->get(), request, 0);
}

Result<double> AllExits() { return std::stod(TRY(ReadFile("/sys/kernel/debug/kvm/exits"))); }

}  // namespace

Result<> StartProfiling(const std::string& guest_kallsyms) {
  auto made = std::make_unique<Profiler>();
  made->node = ParseSymbols(TRY(ReadFile("/proc/kallsyms", kMaxKallsymsBytes)));
  made->guest = ParseSymbols(guest_kallsyms);
  // Otherwise the kernel lowers the rate when it finds that sampling takes time.
  TRY(WriteFile("/proc/sys/kernel/perf_cpu_time_max_percent", "0"));
  const std::string call = TRY(ReadFile("/sys/kernel/tracing/events/raw_syscalls/sys_enter/id"));
  made->calls = TRY(OpenEvent({.type = PERF_TYPE_TRACEPOINT, .config = std::stoull(call)}));
  made->clock = TRY(OpenEvent({.type = PERF_TYPE_SOFTWARE,
                               .config = PERF_COUNT_SW_CPU_CLOCK,
                               .sample_period = kPeriodNanos,
                               .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID}));
  void* ring = mmap(nullptr, kRingOffset + kRingBytes, PROT_READ | PROT_WRITE, MAP_SHARED,
                    made->clock.get(), 0);
  if (ring == MAP_FAILED) return Errno("map the profile");
  made->ring = static_cast<perf_event_mmap_page*>(ring);
  profiler = made.release();
  return {};
}

Result<Meter> Meter::Start() {
  Meter meter;
  meter.exits_ = TRY(AllExits());
  meter.faults_ = PageFaults();
  if (profiler == nullptr) return meter;
  meter.processes_[0] = "(idle)";
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const auto pid = std::strtoul(entry.path().filename().c_str(), nullptr, 10);
    if (const Result<std::string> name = ReadFile(entry.path() / "comm"); pid != 0 && name) {
      meter.processes_[pid] = name->substr(0, name->find_first_of("/\n"));
    }
  }
  Control(PERF_EVENT_IOC_RESET);
  Control(PERF_EVENT_IOC_ENABLE);
  return meter;
}

Result<> Meter::Finish(const std::string& name) const {
  if (profiler != nullptr) Control(PERF_EVENT_IOC_DISABLE);
  Sample(name + ".all_exits", TRY(AllExits()) - exits_);
  Sample(name + ".all_faults", PageFaults() - faults_);
  if (profiler == nullptr) return {};

  uint64_t calls = 0;
  if (read(profiler->calls.get(), &calls, sizeof calls) < 0) return Errno("count system calls");
  Sample(name + ".all_calls", static_cast<double>(calls));
  std::map<std::string, int> places;
  for (const Tick& tick : TakeTicks()) {
    const auto process = processes_.find(tick.process);
    ++places[Cat(process == processes_.end() ? "(new)" : process->second, "|", Function(tick))];
  }
  for (const auto& [place, ticks] : places) {
    Sample(Cat("@", name, "|", place), Millis(ticks * kPeriodNanos / 1000));
  }
  return {};
}

}  // namespace ramet::bench
