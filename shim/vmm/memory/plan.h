// Decides what a fork copies, and when. Pure: it touches no memory.
#pragma once

#include <vector>

#include "shim/store/patch.h"
#include "shim/vmm/layout.h"
#include "shim/vmm/memory/mapping.h"

namespace ramet::vmm {

struct ForkLimits {
  // What memory can grow to.
  uint64_t most_bytes = kMaxMemoryBytes;
  // Each extent costs every child an mmap; each one saved costs the source a gap to copy.
  size_t extents = 768;
  size_t holes = 16;
  size_t layers = 24;
  // What each child copies ahead of need, and so may hold in vain.
  uint64_t patch_bytes = 13 * kMiB / 8;
  // What else is copied in the pause.
  uint64_t pause_bytes = 6 * kMiB;
  // Of one layer, before it is compacted.
  uint64_t waste_bytes = 8 * kMiB;
  // What a VM takes of its own memfd in small pages. An idle child would hold a huge one in vain.
  uint64_t small_page_bytes = kMiB / 2;
  // How many huge pages are collapsed at once, while the whole guest waits.
  size_t collapses = 24;
};

struct CopyPlan {
  // The shortest overwritten runs, copied in the pause. They are mostly the kernel's own data,
  // which a child writes too as soon as it runs. The source keeps its own pages there, as it would
  // only fault them back.
  std::vector<Range> patch;
  // The next shortest, which differ only in that they become a layer.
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
