// Decides what a fork copies, and when. Pure: it touches no memory.
#pragma once

#include <vector>

#include "shim/vmm/memory/mapping.h"

namespace ramet::vmm {

struct ForkLimits {
  // Each extent costs every child an mmap; each one saved costs the source a gap to copy.
  size_t extents = 384;
  size_t holes = 16;
  size_t layers = 24;
  uint64_t pause_bytes = 4 * kMiB;
  // Of one layer, before it is compacted.
  uint64_t waste_bytes = 8 * kMiB;
};

struct CopyPlan {
  // Short runs, copied in the pause. The source keeps its own pages there: they are its busiest,
  // and it would only fault them back.
  std::vector<Range> now;
  // Long runs and compacted layers, moved aside and copied later. The source maps the copy.
  std::vector<Range> later;
};

// `overwritten` is sorted, and lies within the extents of `inherited`, as the plan's ranges do.
CopyPlan PlanCopies(const ExtentMap& inherited, const std::vector<Range>& overwritten,
                    const ForkLimits& limits);

// The parts of `own` that become a layer: `populated`, and the smallest gaps in it, which read as
// zeros either way, so that at most `limits.holes` are left.
std::vector<Range> PlanOwnLayer(const std::vector<Range>& own, const std::vector<Range>& populated,
                                const ForkLimits& limits);

// What of `ranges` isn't in `removed`. Both are sorted.
std::vector<Range> Subtract(const std::vector<Range>& ranges, const std::vector<Range>& removed);

}  // namespace ramet::vmm
