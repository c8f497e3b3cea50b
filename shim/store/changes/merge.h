// Merges what one source has changed in a file system into the target's draft.
#pragma once

#include "shim/store/changes/draft.h"
#include "shim/store/changes/three_way.h"

namespace ramet::changes {

inline constexpr size_t kMaxMergedPaths = 250'000;

// `base` is the source's common instant with the target. A path with a conflict that isn't resolved
// stays as it is.
Result<std::vector<Conflict>> MergeInto(Draft& target, Ext4& base, Ext4& source, const Scope& scope,
                                        const ThreeWay& how);

}  // namespace ramet::changes
