#include "shim/vmm/memory/collapse.h"

#include <sys/resource.h>

#include <algorithm>
#include <map>

namespace ramet::vmm {
namespace {

// Of one huge page.
struct Writes {
  uint64_t bytes = 0;
  int runs = 0;
};

std::map<uint64_t, Writes> ByHugePage(const std::vector<Range>& overwritten) {
  std::map<uint64_t, Writes> writes;
  for (Range range : overwritten) {
    while (range.size() > 0) {
      const uint64_t page = range.start / kHugePageBytes * kHugePageBytes;
      const uint64_t size = std::min(range.end, page + kHugePageBytes) - range.start;
      writes[page].bytes += size;
      ++writes[page].runs;
      range.start += size;
    }
  }
  return writes;
}

HugePages Dense(const std::map<uint64_t, Writes>& writes, const HugePages& collapsed,
                bool goes_on) {
  constexpr uint64_t kContinuationBytes = 32 * kPageBytes;
  HugePages dense;
  for (const auto& [page, written] : writes) {
    const bool has_begun = written.runs == 1 && written.bytes >= kContinuationBytes;
    const uint64_t below = page - kHugePageBytes, above = page + kHugePageBytes;
    const bool adjoins = collapsed.contains(below) || collapsed.contains(above);
    if (written.bytes >= kHugePageBytes / 2 || (has_begun && (adjoins || goes_on)))
      dense.insert(page);
    // Linux keeps free memory in blocks of two huge pages, and hands out the lower one first even
    // when it takes the blocks from the top down.
    if (has_begun && !adjoins && page / kHugePageBytes % 2 == 0 &&
        collapsed.contains(above + kHugePageBytes)) {
      dense.insert({page, above});
    }
  }
  return dense;
}

long FaultsOfThread() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt;
}

}  // namespace

std::vector<Range> PlanCollapse(const std::vector<Range>& overwritten, const HugePages& collapsed,
                                uint64_t memory_bytes, size_t most, bool goes_on) {
  const std::map<uint64_t, Writes> writes = ByHugePage(overwritten);
  const HugePages dense = Dense(writes, collapsed, goes_on);
  std::vector<Range> plan;
  HugePages taken = collapsed;
  const auto take = [&](uint64_t page) {
    if (plan.size() == most || page >= memory_bytes || !taken.insert(page).second) return false;
    plan.push_back({page, page + kHugePageBytes});
    return true;
  };
  std::ranges::for_each(dense, take);
  for (const uint64_t head : dense) {
    // Downwards it wraps around, to beyond the end of memory.
    for (const uint64_t step : {kHugePageBytes, -kHugePageBytes}) {
      if (taken.contains(head + step)) continue;
      uint64_t behind = head;
      while (dense.contains(behind)) behind -= step;
      // One that has scattered writes already is some other data.
      for (uint64_t ahead = head + step; !writes.contains(ahead); ahead += step, behind -= step) {
        if (!collapsed.contains(behind) || !take(ahead)) break;
      }
    }
  }
  return plan;
}

bool FaultPacer::IsDue() {
  const long faults = FaultsOfThread();
  times_still_ = std::exchange(faults_when_asked_, faults) == faults ? times_still_ + 1 : 0;
  return faults - faults_at_scan_ >= interval_ || (last_ && times_still_ >= kPatience);
}

void FaultPacer::NoteForks(uint64_t count) {
  if (std::exchange(forks_, count) == count) return;
  faults_at_scan_ = faults_when_asked_;
  interval_ = kUsualFaults / 2;
}

void FaultPacer::Scanned(std::optional<Range> last) {
  faults_at_scan_ = FaultsOfThread();
  interval_ = last ? kFewestFaults : std::clamp(2 * interval_, kUsualFaults / 4, kMostFaults);
  last_ = last;
}

}  // namespace ramet::vmm
