#include "shim/store/compaction.h"

#include <algorithm>

namespace ramet::store {

std::set<LayerRef> MostlyShadowed(const std::map<LayerRef, uint64_t>& live,
                                  uint64_t tolerated_bytes) {
  std::set<LayerRef> layers;
  for (const auto& [layer, bytes] : live) {
    if (!layer->pinned && UsageOf(layer->fd).bytes > bytes + std::max(bytes, tolerated_bytes)) {
      layers.insert(layer);
    }
  }
  return layers;
}

std::set<LayerRef> Surplus(const std::map<LayerRef, uint64_t>& live, size_t limit) {
  std::multimap<uint64_t, LayerRef> by_size;
  for (const auto& [layer, bytes] : live) {
    if (bytes > 0) by_size.emplace(bytes, layer);
  }
  std::set<LayerRef> layers;
  for (const auto& [bytes, layer] : by_size) {
    if (by_size.size() - layers.size() <= limit) break;
    if (!layer->pinned) layers.insert(layer);
  }
  return layers;
}

}  // namespace ramet::store
