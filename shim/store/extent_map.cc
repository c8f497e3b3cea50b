#include "shim/store/extent_map.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>

namespace ramet::store {

void Append(std::vector<Range>& ranges, Range range) {
  if (!ranges.empty() && ranges.back().end >= range.start) {
    ranges.back().end = std::max(ranges.back().end, range.end);
  } else {
    ranges.push_back(range);
  }
}

uint64_t TotalSize(const std::vector<Range>& ranges) {
  uint64_t total = 0;
  for (const Range& range : ranges) total += range.size();
  return total;
}

std::string NewLayerId() {
  std::string id(16, '\0');
  arc4random_buf(id.data(), id.size());
  return id;
}

FileUsage UsageOf(const Fd& file) {
  struct stat status {};
  if (fstat(file.get(), &status) < 0) return {};
  return {status.st_ino, static_cast<uint64_t>(status.st_blocks) * 512};
}

void ExtentMap::Split(uint64_t offset) {
  const auto it = extents_.upper_bound(offset);
  if (it == extents_.end() || it->second.range.start >= offset) return;
  extents_.emplace_hint(it, offset, Extent{{it->second.range.start, offset}, it->second.layer});
  it->second.range.start = offset;
}

void ExtentMap::Assign(Range range, const LayerRef& layer) {
  if (range.size() == 0) return;
  Split(range.start);
  Split(range.end);
  const auto next =
      extents_.erase(extents_.upper_bound(range.start), extents_.upper_bound(range.end));
  if (!layer) return;

  const auto before = extents_.find(range.start);
  if (before != extents_.end() && before->second.layer == layer) {
    range.start = before->second.range.start;
    extents_.erase(before);
  }
  if (next != extents_.end() && next->second.range.start == range.end &&
      next->second.layer == layer) {
    next->second.range.start = range.start;
  } else {
    extents_.emplace_hint(next, range.end, Extent{range, layer});
  }
}

std::vector<Extent> ExtentMap::Slice(Range range) const {
  std::vector<Extent> slice;
  uint64_t at = range.start;
  for (auto it = extents_.upper_bound(at); it != extents_.end() && at < range.end; ++it) {
    const auto& [whole, layer] = it->second;
    if (whole.start >= range.end) break;
    if (whole.start > at) slice.push_back({{at, whole.start}, nullptr});
    slice.push_back({{std::max(at, whole.start), std::min(whole.end, range.end)}, layer});
    at = slice.back().range.end;
  }
  if (at < range.end) slice.push_back({{at, range.end}, nullptr});
  return slice;
}

std::vector<Extent> ExtentMap::Extents() const {
  std::vector<Extent> all;
  all.reserve(extents_.size());
  for (const auto& [end, extent] : extents_) all.push_back(extent);
  return all;
}

std::vector<Range> ExtentMap::Holes(Range within) const {
  std::vector<Range> holes;
  for (const Extent& extent : Slice(within)) {
    if (!extent.layer) holes.push_back(extent.range);
  }
  return holes;
}

std::map<LayerRef, uint64_t> ExtentMap::BytesByLayer() const {
  std::map<LayerRef, uint64_t> bytes;
  for (const auto& [end, extent] : extents_) bytes[extent.layer] += extent.range.size();
  return bytes;
}

}  // namespace ramet::store
