// When a layer is worth copying out of, so that its users can let go of it.
#pragma once

#include <set>

#include "shim/store/extent_map.h"

namespace ramet::store {

// Layers that hold over `tolerated_bytes` that `live` doesn't show, and less that it does. Copying
// the rest never costs more than the writes that shadowed them did.
std::set<LayerRef> MostlyShadowed(const std::map<LayerRef, uint64_t>& live,
                                  uint64_t tolerated_bytes);

// The layers that show the least, such that at most `limit` others are left.
std::set<LayerRef> Surplus(const std::map<LayerRef, uint64_t>& live, size_t limit);

}  // namespace ramet::store
