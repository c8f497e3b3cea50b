// The bounds on what jailed programs make of untrusted images, and the shape of guests' ext4.
#pragma once

#include <functional>
#include <string>

#include "shim/store/confinement.h"

namespace ramet::store {

inline constexpr uint64_t kExt4InodeBytes = 256;
// One block of bitmap describes a group's blocks.
inline constexpr uint64_t kExt4GroupBlocks = kPageBytes * 8;
// Every group that the guest adds has as many inodes as the first ones. This is 655,360 in 4 GiB,
// since a tree such as node_modules has a file for every few KiB.
inline constexpr uint64_t kExt4InodesPerGroup = 20480;

struct TreeSize {
  uint64_t bytes = 0;
  uint64_t files = 0;
};

inline constexpr TreeSize kMaxImageSize{.bytes = uint64_t{64} << 30, .files = 4'000'000};

// Runs a job that fills its first writable directory, and ends it if that outgrows `limit`.
// `measured` is called with the size now and then.
Result<> RunFilling(const ImageOptions& options, Job job, TreeSize limit,
                    const std::function<void(TreeSize)>& measured = {});

Result<> MakeEmptyExt4(uint64_t bytes, const std::string& disk, Deadline deadline);

}  // namespace ramet::store
