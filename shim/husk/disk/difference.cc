#include "shim/husk/disk/difference.h"

#include <unistd.h>

#include <array>
#include <cstring>

#include "shim/store/layer_table.h"
#include "shim/store/memfd.h"

namespace ramet::husk {
namespace {

using store::ExtentMap;
using store::kPageBytes;
using store::LayerRef;
using store::Range;

// The snapshot's memory, with its patch as a layer like any other.
Result<ExtentMap> MemoryOf(const snapshot::Snapshot& state, const store::LayerReader& layers) {
  ExtentMap map = TRY(layers.Read(state.memory(), state.memory_bytes()));
  const store::Patch patch = TRY(layers.Read(state.patch(), state.memory_bytes()));
  const LayerRef layer =
      store::MakeLayer(TRY(store::MakeMemfd("ramet-diff", state.memory_bytes())));
  std::array<char, kPageBytes> page;
  for (off_t from = 0; const Range& range : patch.ranges) {
    for (uint64_t at = range.start; at < range.end; at += kPageBytes, from += kPageBytes) {
      if (pread(patch.pages->fd.get(), page.data(), page.size(), from) != kPageBytes) {
        return Errno("read a patch");
      }
      TRY(WriteAllAt(layer->fd.get(), {page.data(), page.size()}, at));
    }
    map.Assign(range, layer);
  }
  return map;
}

// The memory, and then each disk over its base.
Result<std::vector<ExtentMap>> MapsOf(const Snapshot& snapshot) {
  std::vector<Fd> fds;
  for (const Fd& fd : snapshot.fds) fds.push_back(TRY(Duplicate(fd.get())));
  const auto layers = TRY(store::LayerReader::Create(snapshot.state, fds));
  std::vector<ExtentMap> maps;
  maps.push_back(TRY(MemoryOf(snapshot.state, layers)));
  for (const snapshot::Disk& disk : snapshot.state.disks()) {
    ExtentMap& map = maps.emplace_back();
    map.Assign({0, disk.bytes()}, TRY(layers.Read(disk.base())));
    const ExtentMap written = TRY(layers.Read(disk.map(), disk.bytes()));
    for (const auto& [range, layer] : written.Extents()) map.Assign(range, layer);
  }
  return maps;
}

uint64_t NextData(const LayerRef& layer, uint64_t from) {
  const off_t at = layer ? lseek(layer->fd.get(), static_cast<off_t>(from), SEEK_DATA) : -1;
  return at < 0 ? UINT64_MAX : at / kPageBytes * kPageBytes;
}

Result<uint64_t> CountDifferent(const std::array<LayerRef, 2>& layers, Range range) {
  if (layers[0] && layers[1] && layers[0]->id == layers[1]->id) return uint64_t{0};
  uint64_t bytes = 0;
  std::array<std::vector<char>, 2> blocks;
  for (uint64_t at = range.start;; at += blocks[0].size()) {
    at = std::min(NextData(layers[0], at), NextData(layers[1], at));
    if (at >= range.end) return bytes;
    for (const int side : {0, 1}) {
      std::vector<char>& block = blocks[side];
      block.assign(std::min(store::kMiB, range.end - at), 0);
      if (layers[side] &&
          pread(layers[side]->fd.get(), block.data(), block.size(), static_cast<off_t>(at)) < 0) {
        return Errno("read a layer");
      }
    }
    for (size_t page = 0; page < blocks[0].size(); page += kPageBytes) {
      if (std::memcmp(&blocks[0][page], &blocks[1][page], kPageBytes) != 0) bytes += kPageBytes;
    }
  }
}

Result<uint64_t> CountDifferent(const ExtentMap& first, const ExtentMap& second) {
  uint64_t bytes = 0;
  for (const auto& [whole, one] : first.Slice({0, uint64_t{1} << 62})) {
    for (const auto& [range, other] : second.Slice(whole)) {
      bytes += TRY(CountDifferent({one, other}, range));
    }
  }
  return bytes;
}

}  // namespace

Result<Difference> CompareSnapshots(const Snapshot& first, const Snapshot& second) {
  std::vector<ExtentMap> these = TRY(MapsOf(first));
  std::vector<ExtentMap> those = TRY(MapsOf(second));
  these.resize(std::max(these.size(), those.size()));
  those.resize(these.size());
  Difference difference;
  difference.set_memory_bytes(TRY(CountDifferent(these[0], those[0])));
  for (size_t i = 1; i < these.size(); ++i) {
    difference.set_disk_bytes(difference.disk_bytes() + TRY(CountDifferent(these[i], those[i])));
  }
  return difference;
}

}  // namespace ramet::husk
