// Which pages of a disk have been written or discarded, in a file that outlives the writer.
//
// The top layer's own holes can't tell: a file system may allocate more than was written.
#pragma once

#include "shim/store/extent_map.h"

namespace ramet::store {

// Bounded, since each extent costs about 100 bytes, and a guest can make one with every write.
inline constexpr size_t kMaxDiskExtents = size_t{1} << 20;

class Ledger {
 public:
  enum Entry : char { kUntouched, kWritten, kDiscarded };
  // An entry for each page of the largest disk.
  static constexpr uint64_t kMaxBytes = (uint64_t{1} << 40) / kPageBytes;

  // One with no file records nothing.
  Ledger() = default;
  Ledger(std::shared_ptr<const Fd> file, uint64_t offset)
      : file_(std::move(file)), offset_(offset) {}

  Result<> Record(Range pages, Entry entry) const;
  // Makes the recorded changes to `map`.
  Result<> Replay(const LayerRef& top, ExtentMap& map) const;

 private:
  std::shared_ptr<const Fd> file_;
  uint64_t offset_ = 0;
};

}  // namespace ramet::store
