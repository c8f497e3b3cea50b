// Converts layers and extent maps to and from a Snapshot message and the descriptors that are sent
// with it.
#pragma once

#include <map>
#include <vector>

#include "proto/snapshot.pb.h"
#include "shim/store/disk.h"
#include "shim/store/patch.h"

namespace ramet::store {

// Takes the descriptor that a message names. Each can be taken once.
Result<Fd> TakeFd(std::vector<Fd>& fds, uint32_t index);

// For each layer that a map uses, where the last of its extents ends. It takes any message.
std::map<uint32_t, uint64_t> EndsOfLayers(const snapshot::Map& map);

// Lists each layer in a snapshot once, and keeps its descriptors open.
class LayerWriter {
 public:
  explicit LayerWriter(snapshot::Snapshot& snapshot) : snapshot_(snapshot) {}

  uint32_t Add(const LayerRef& layer);
  snapshot::Map Add(const ExtentMap& map);
  snapshot::Patch Add(const Patch& patch);
  snapshot::Disk Add(const DiskState& disk);
  const std::vector<int>& fds() const { return fds_; }

 private:
  snapshot::Snapshot& snapshot_;
  std::map<LayerRef, uint32_t> indexes_;
  std::vector<int> fds_;
};

// The inverse of LayerWriter. It validates all that it reads, since the snapshot is untrusted.
class LayerReader {
 public:
  static Result<LayerReader> Create(const snapshot::Snapshot& snapshot, std::vector<Fd>& fds);

  Result<LayerRef> Read(uint32_t index) const;
  // The extents must be whole pages, within `size`.
  Result<ExtentMap> Read(const snapshot::Map& map, uint64_t size) const;
  // The same, and they must be in order.
  Result<Patch> Read(const snapshot::Patch& patch, uint64_t size) const;
  Result<DiskState> Read(const snapshot::Disk& disk) const;

 private:
  std::vector<LayerRef> layers_;
};

}  // namespace ramet::store
