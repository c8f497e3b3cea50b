// Each of these takes `rounds` samples of its figures. docs/performance.md describes them.
#pragma once

#include "test/bench/node/rig.h"

namespace ramet::bench {

// The guest that the peers get too, and what is dirty in it.
inline constexpr int kGuestMebibytes = 512;
inline constexpr int kDirtyMebibytes = 256;

Result<> MeasureStarts(Rig& rig, int rounds);
Result<> MeasureDirty(Rig& rig, int rounds);
Result<> MeasureLarge(Rig& rig, int rounds);
Result<> MeasureLargest(Rig& rig, int rounds);
Result<> MeasureWidth(Rig& rig, int rounds);
Result<> MeasureMemory(Rig& rig, int rounds);
Result<> MeasureDepth(Rig& rig, int rounds);
Result<> MeasureRepeats(Rig& rig, int rounds);
Result<> MeasureIo(Rig& rig, int rounds);
Result<> MeasureBranches(Rig& rig, int rounds);

}  // namespace ramet::bench
