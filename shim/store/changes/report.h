// Turns a Difference into events: a Change, and a patch that `git apply` takes.
#pragma once

#include "shim/store/changes/compare.h"

namespace ramet::changes {

using Emit = std::function<Result<>(const Event&)>;

// What git's format has no words for, such as an owner or a device, is in lines that begin with #.
Result<> Report(const Difference& difference, Query::Detail detail, const Emit& emit);

}  // namespace ramet::changes
