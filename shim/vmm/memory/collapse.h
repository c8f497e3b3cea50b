// Chooses the inherited memory that a guest is to get as huge pages of its own.
//
// A write to an inherited page costs a fault and a copy, and the next fork copies that page again.
// Where most of a huge page's worth is being written, one copy of it all spares both.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "shim/vmm/memory/mapping.h"

namespace ramet::vmm {

// Huge pages are named by their offsets.
using HugePages = std::set<uint64_t>;

// At most `most` huge pages: those that are half `overwritten`, and where a writer has gone a
// little way on from a run that was `collapsed` before, as many ahead of it as that run is long. So
// a writer that goes on in order holds at most about twice what it has written. One that
// `goes_on` from a collapse of a moment ago need only have gone that little way, wherever it is.
std::vector<Range> PlanCollapse(const std::vector<Range>& overwritten, const HugePages& collapsed,
                                uint64_t memory_bytes, size_t most, bool goes_on = false);

// Says when one thread has taken enough page faults to pay for a scan of the guest's memory.
class FaultPacer {
 public:
  // For that thread to call.
  bool IsDue();
  // A fork shares all memory anew, so the scans that found nothing before it no longer count.
  void NoteForks(uint64_t count);
  // `last` is the last huge page that the scan had collapsed, if there was any.
  void Scanned(std::optional<Range> last);
  const std::optional<Range>& last() const { return last_; }

 private:
  // More than a guest takes as it starts.
  static constexpr long kUsualFaults = 1024;
  static constexpr long kMostFaults = 65536;
  // Enough for a writer to pass through what was collapsed, and to show that it has gone on.
  static constexpr long kFewestFaults = 72;
  // A collapse may have left some, so it is also due when it has been asked so often with no fault.
  static constexpr int kPatience = 8;

  uint64_t forks_ = 0;
  long faults_at_scan_ = 0;
  long interval_ = kUsualFaults;
  std::optional<Range> last_;
  long faults_when_asked_ = 0;
  long times_still_ = 0;
};

}  // namespace ramet::vmm
