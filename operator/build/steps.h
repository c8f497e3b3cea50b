// Takes a running builder through a plan.
#pragma once

#include "operator/build/context.h"

namespace ramet::op {

// The builder's agent knows how far it has come, so this goes on from wherever that is. It returns
// after a moment, or when there is something to wait for.
Outcome AdvanceBuilder(BuildContext& ctx, const Sandbox& builder, const Plan& plan);

// What a builder or one of its Branches is doing or waiting for, as the build shows and logs it.
Outcome ProgressOf(BuildContext& ctx, const char* kind, const kube::Object& object,
                   const CommonStatus& status);

}  // namespace ramet::op
