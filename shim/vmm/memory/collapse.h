// Chooses the inherited memory that a guest is to get as huge pages of its own.
//
// A write to an inherited page costs a fault and a copy, and the next fork copies that page again.
// Where most of a huge page's worth is being written, one copy of it all spares both.
#pragma once

#include <set>
#include <vector>

#include "shim/vmm/memory/mapping.h"

namespace ramet::vmm {

// Huge pages are named by their offsets.
using HugePages = std::set<uint64_t>;

// At most `most` huge pages: those that are half `overwritten`, and where a writer has gone a
// little way on from a run that was `collapsed` before, as many ahead of it as that run is long. So
// a writer that goes on in order holds at most about twice what it has written.
std::vector<Range> PlanCollapse(const std::vector<Range>& overwritten, const HugePages& collapsed,
                                uint64_t memory_bytes, size_t most);

// Says when one thread has taken enough page faults to pay for a scan of the guest's memory.
class FaultPacer {
 public:
  // For that thread to call.
  bool IsDue();
  void Scanned(bool found);

 private:
  // More than a guest takes as it starts.
  static constexpr long kUsualFaults = 1024;
  static constexpr long kMostFaults = 65536;
  // Enough to show that a writer has gone on.
  static constexpr long kFewestFaults = 48;

  long faults_at_scan_ = 0;
  long interval_ = kUsualFaults;
};

}  // namespace ramet::vmm
