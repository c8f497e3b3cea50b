// Applies an image's tar layers to the ext4 that the layers below them have made.
#pragma once

#include <functional>

#include "shim/store/disk.h"
#include "shim/store/image_tree.h"

namespace ramet::unpack {

// The archives are untrusted, and are plain, gzip or zstd. `below` has no base if there is nothing
// below. Only the blocks that change are written, to `top`. `progress` is told how many of the
// archives' bytes have been read. Returns the new disk.
Result<store::DiskState> Unpack(store::DiskState below, const std::vector<Fd>& archives,
                                store::Top top, store::TreeSize limit,
                                const std::function<void(uint64_t bytes)>& progress);

}  // namespace ramet::unpack
