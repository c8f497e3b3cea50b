// All that ramet-diff does.
#pragma once

#include "shim/store/changes/report.h"

namespace ramet::changes {

// proto/changes.proto describes the job and the events. It leaves the layers' descriptors open.
Result<> RunJob(const Job& job, const Emit& emit);

}  // namespace ramet::changes
