// Decides what a fork copies, and when. Pure: it touches no memory.
#pragma once

#include <vector>

#include "shim/vmm/memory/mapping.h"

namespace ramet::vmm {

struct ForkLimits {
  // Each extent costs every child an mmap; each one saved costs the source a gap to copy.
  size_t extents = 768;
  size_t holes = 16;
  size_t layers = 24;
  uint64_t pause_bytes = 4 * kMiB;
  // What each child copies ahead of need, and so may hold in vain.
  uint64_t busy_bytes = 7 * kMiB / 2;
  // Of one layer, before it is compacted.
  uint64_t waste_bytes = 8 * kMiB;
};

struct CopyPlan {
  // Short runs, copied in the pause. The source keeps its own pages there: they are its busiest,
  // and it would only fault them back.
  std::vector<Range> now;
  // Long runs and compacted layers, moved aside and copied later. The source maps the copy.
  std::vector<Range> later;
  // The shortest overwritten runs in `now`. They are mostly the kernel's own data, which a child
  // writes too as soon as it runs.
  std::vector<Range> busy;
};

// `overwritten` is sorted, and lies within the extents of `inherited`, as the plan's ranges do.
CopyPlan PlanCopies(const ExtentMap& inherited, const std::vector<Range>& overwritten,
                    const ForkLimits& limits);

// The parts of `own` that become a layer: `populated`, and the smallest gaps in it, which read as
// zeros either way, so that at most `limits.holes` are left.
std::vector<Range> PlanOwnLayer(const std::vector<Range>& own, const std::vector<Range>& populated,
                                const ForkLimits& limits);

// As many of the shortest `ranges` as fit in `bytes`, sorted.
std::vector<Range> Shortest(std::vector<Range> ranges, uint64_t bytes);

// What of `ranges` isn't in `removed`. Both are sorted.
std::vector<Range> Subtract(const std::vector<Range>& ranges, const std::vector<Range>& removed);

}  // namespace ramet::vmm
