#include "shim/store/layer_table.h"

#include <unistd.h>

#include <algorithm>

namespace ramet::store {
namespace {

Result<Range> ReadRange(uint64_t start, uint64_t length, uint64_t size) {
  if ((start | length) % kPageBytes != 0 || start > size || length > size - start) {
    return Fail("the extent of ", length, " bytes at ", start, " is unaligned or out of bounds");
  }
  return Range{start, start + length};
}

}  // namespace

Result<Fd> TakeFd(std::vector<Fd>& fds, uint32_t index) {
  if (index >= fds.size() || !fds[index]) return Fail("descriptor ", index, " was not sent");
  return std::move(fds[index]);
}

std::map<uint32_t, uint64_t> EndsOfLayers(const snapshot::Map& map) {
  std::map<uint32_t, uint64_t> ends;
  for (int i = 0; i < std::min({map.starts_size(), map.lengths_size(), map.layers_size()}); ++i) {
    uint64_t& end = ends[map.layers(i)];
    end = std::max({end, map.starts(i), map.starts(i) + map.lengths(i)});
  }
  return ends;
}

uint32_t LayerWriter::Add(const LayerRef& layer) {
  const auto [it, added] = indexes_.emplace(layer, snapshot_.layers_size());
  if (added) {
    snapshot::Layer& entry = *snapshot_.add_layers();
    entry.set_pinned(layer->pinned);
    entry.set_id(layer->id);
    entry.set_fd(fds_.size());
    fds_.push_back(layer->fd.get());
    if (layer->copier) {
      entry.set_copier_fd(fds_.size());
      fds_.push_back(layer->copier.get());
    }
  }
  return it->second;
}

snapshot::Map LayerWriter::Add(const ExtentMap& map) {
  snapshot::Map columns;
  for (const auto& [range, layer] : map.Extents()) {
    columns.add_starts(range.start);
    columns.add_lengths(range.size());
    columns.add_layers(Add(layer));
  }
  return columns;
}

snapshot::Patch LayerWriter::Add(const Patch& patch) {
  snapshot::Patch columns;
  if (patch.pages) columns.set_layer(Add(patch.pages));
  for (const Range& range : patch.ranges) {
    columns.add_starts(range.start);
    columns.add_lengths(range.size());
  }
  return columns;
}

snapshot::Disk LayerWriter::Add(const DiskState& disk) {
  snapshot::Disk entry;
  entry.set_bytes(disk.bytes);
  entry.set_base(Add(disk.base));
  *entry.mutable_map() = Add(disk.map);
  return entry;
}

Result<LayerReader> LayerReader::Create(const snapshot::Snapshot& snapshot, std::vector<Fd>& fds) {
  LayerReader reader;
  for (const snapshot::Layer& entry : snapshot.layers()) {
    Layer layer{.pinned = entry.pinned()};
    if (!entry.id().empty()) layer.id = entry.id();
    layer.fd = TRY(TakeFd(fds, entry.fd()));
    if (entry.has_copier_fd()) layer.copier = TRY(TakeFd(fds, entry.copier_fd()));
    reader.layers_.push_back(std::make_shared<const Layer>(std::move(layer)));
  }
  return reader;
}

Result<LayerRef> LayerReader::Read(uint32_t index) const {
  if (index >= layers_.size()) return Fail("the snapshot has no layer ", index);
  return layers_[index];
}

Result<ExtentMap> LayerReader::Read(const snapshot::Map& map, uint64_t size) const {
  if (map.lengths_size() != map.starts_size() || map.layers_size() != map.starts_size()) {
    return Fail("the columns of a map differ in length");
  }
  ExtentMap extents;
  for (int i = 0; i < map.starts_size(); ++i) {
    const Range range = TRY(ReadRange(map.starts(i), map.lengths(i), size));
    extents.Assign(range, TRY(Read(map.layers(i))));
  }
  return extents;
}

Result<Patch> LayerReader::Read(const snapshot::Patch& patch, uint64_t size) const {
  if (patch.lengths_size() != patch.starts_size()) {
    return Fail("the columns of a patch differ in length");
  }
  Patch read;
  for (int i = 0; i < patch.starts_size(); ++i) {
    const Range range = TRY(ReadRange(patch.starts(i), patch.lengths(i), size));
    if (i > 0 && range.start < read.ranges.back().end) return Fail("a patch is out of order");
    read.ranges.push_back(range);
  }
  if (read.ranges.empty()) return read;
  if (TotalSize(read.ranges) > kMaxPatchBytes) return Fail("a patch is too large");
  read.pages = TRY(Read(patch.layer()));
  if (std::cmp_less(lseek(read.pages->fd.get(), 0, SEEK_END), TotalSize(read.ranges))) {
    return Fail("a patch has more pages than its layer");
  }
  return read;
}

Result<DiskState> LayerReader::Read(const snapshot::Disk& disk) const {
  LayerRef base = TRY(Read(disk.base()));
  ExtentMap map = TRY(Read(disk.map(), disk.bytes()));
  return DiskState{disk.bytes(), std::move(base), std::move(map)};
}

}  // namespace ramet::store
