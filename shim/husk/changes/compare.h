// A whole diff or merge. proto/comparer.proto says what each promises.
#pragma once

#include "shim/husk/changes/delivery.h"
#include "shim/husk/changes/differ.h"
#include "shim/husk/changes/sides.h"

namespace ramet::husk {

Result<> Validate(const Side& side);
Result<> Validate(const CompareRequest& request);

// Takes a validated request.
Result<> Compare(Node& node, const CompareRequest& request, const TakeEvent& take);

}  // namespace ramet::husk
