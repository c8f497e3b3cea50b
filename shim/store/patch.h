// Scattered pages of memory, packed into one small file.
#pragma once

#include <span>

#include "shim/store/extent_map.h"

namespace ramet::store {

inline constexpr uint64_t kMaxPatchBytes = 2 * kMiB;

// Its pages take the place of those that a snapshot's map gives. A VM copies them as it starts,
// which costs less than mapping each run, and most are pages that it would copy at once anyway.
struct Patch {
  // Sorted, and in that order in the file.
  std::vector<Range> ranges;
  // Null if there are no ranges.
  LayerRef pages;
};

Result<> Apply(const Patch& patch, std::span<char> memory);

}  // namespace ramet::store
