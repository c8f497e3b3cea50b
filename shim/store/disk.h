// A disk whose writes go to a sparse top layer, over read-only ones that other VMs share.
#pragma once

#include <mutex>

#include "shim/store/ledger.h"
#include "shim/store/scatter.h"

namespace ramet::store {

// One empty file, opened twice. Only `read` is ever shared.
struct Top {
  Fd write;
  Fd read;
};
Result<Top> MakeTop(const std::string& directory);

// A read-only descriptor for the same file, which needn't have a name.
Result<Fd> ReopenReadOnly(int fd);

struct DiskState {
  uint64_t bytes = 0;
  // Supplies the bytes for which the map has no extent. Past its end the disk is zero.
  LayerRef base;
  ExtentMap map;
};

// Offsets and sizes are whole pages, or the call fails. Thread-safe.
class Disk {
 public:
  // After Compact, the most layers besides the base, the top and those that are pinned.
  static constexpr size_t kMaxLayers = 8;

  Disk(DiskState state, Top top);

  uint64_t bytes() const;
  uint64_t TopBytes() const;
  // The same, with that of each earlier top.
  uint64_t WrittenBytes() const;
  // What is free where the top is, or zero if that can't be told.
  uint64_t FreeBytes() const;

  Result<> Read(uint64_t offset, const Scatter& to) const;
  Result<> Write(uint64_t offset, const Scatter& from);
  // Returns the range to what the base has.
  Result<> Discard(uint64_t offset, uint64_t size);

  // Copies the smallest and the mostly shadowed layers into the top, a little at a time. The
  // latter stay if copying them would leave less than `keep_free_bytes`.
  Result<> Compact(uint64_t keep_free_bytes = 0);
  // The disk as it is now. Later writes go to `next`; no data is copied.
  DiskState Fork(Top next);
  // Later changes go in `ledger`. Returns the disk as it is now, and its top.
  std::pair<DiskState, LayerRef> BeginLedger(Ledger ledger);
  void Grow(uint64_t bytes);

 private:
  Result<Range> Check(uint64_t offset, uint64_t size) const;
  Result<> WriteTop(uint64_t offset, const Scatter& from);
  void SetTop(Top top);

  mutable std::mutex mutex_;  // Guards the rest.
  DiskState state_;
  LayerRef top_;
  Fd top_writer_;
  Ledger ledger_;
  uint64_t earlier_tops_bytes_ = 0;
};

}  // namespace ramet::store
