// Address space.
#pragma once

#include <cstddef>

#include "shim/store/extent_map.h"
#include "shim/store/memfd.h"

namespace ramet::vmm {

using store::Extent;
using store::ExtentMap;
using store::IsSealed;
using store::kMiB;
using store::kPageBytes;
using store::Layer;
using store::LayerRef;
using store::MakeLayer;
using store::MakeMemfd;
using store::Range;
using store::Seal;

inline constexpr uint64_t kHugePageBytes = 2 * kMiB;

// Owns a range of addresses and whatever is mapped in it.
class Mapping {
 public:
  // Inaccessible, and aligned so that huge pages and whole page tables can move into it.
  static Result<Mapping> Reserve(uint64_t size);
  static Result<Mapping> OfFile(int fd, uint64_t size, int protection, int flags);

  Mapping(Mapping&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(other.size_) {}
  ~Mapping();

  char* data() const { return data_; }
  uint64_t size() const { return size_; }

  // Maps `range` of a file at the same offset here.
  Result<> Map(Range range, const Fd& file, int sharing, bool accessible = true) const;
  Result<> MakeAccessible(Range range) const;
  // Moves the pages of `range`, which lies in one mapping, to the same offset in `other`. The
  // addresses stay taken, so that no other thread's allocation can land among them.
  Result<> MoveTo(Range range, const Mapping& other) const;

 private:
  Mapping(char* data, uint64_t size) : data_(data), size_(size) {}

  char* data_;
  uint64_t size_;
};

}  // namespace ramet::vmm
