// Which layer holds each byte of a memory or a disk.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "lib/base/fd.h"

namespace ramet::store {

inline constexpr uint64_t kPageBytes = 4096;
inline constexpr uint64_t kMiB = uint64_t{1} << 20;

struct Range {
  uint64_t start = 0;
  uint64_t end = 0;

  uint64_t size() const { return end - start; }
  bool operator==(const Range&) const = default;
};

// Appends `range`, which starts no earlier than the last one, joining the two if they touch.
void Append(std::vector<Range>& ranges, Range range);
uint64_t TotalSize(const std::vector<Range>& ranges);

// Unique among all processes and nodes.
std::string NewLayerId();

// A sparse file that holds each of its extents at the extent's own offset. The kernel frees it
// when the last process closes it.
struct Layer {
  Fd fd;
  // Set if the layer may still be being filled: a socket that its copier closes when it has ended.
  Fd copier;
  // Part of a template, so compacting it would free nothing.
  bool pinned = false;
  std::string id = NewLayerId();
};
using LayerRef = std::shared_ptr<const Layer>;

inline LayerRef MakeLayer(Fd fd, Fd copier = {}) {
  return std::make_shared<const Layer>(Layer{std::move(fd), std::move(copier)});
}

struct FileUsage {
  uint64_t inode = 0;
  uint64_t bytes = 0;
};
FileUsage UsageOf(const Fd& file);

struct Extent {
  Range range;
  // Null in a hole.
  LayerRef layer;
};

// Flat: a look-up costs the same however many forks lie behind it. Not thread-safe.
class ExtentMap {
 public:
  // A null layer makes a hole. Neighbours in one layer become one extent.
  void Assign(Range range, const LayerRef& layer);

  // The extents and holes that make up `range`, in order and cut to fit it.
  std::vector<Extent> Slice(Range range) const;
  // Without the holes.
  std::vector<Extent> Extents() const;
  std::vector<Range> Holes(Range within) const;
  std::map<LayerRef, uint64_t> BytesByLayer() const;
  size_t size() const { return extents_.size(); }

 private:
  // Splits in two the extent that spans `offset`, if there is one.
  void Split(uint64_t offset);

  // By their ends, so that upper_bound finds the extent that holds an offset.
  std::map<uint64_t, Extent> extents_;
};

}  // namespace ramet::store
