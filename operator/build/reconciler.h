// Reconciles TemplateBuilds.
#pragma once

#include "operator/build/context.h"

namespace ramet::op {

Result<Requeue> Reconcile(const Dependencies& deps, const Build& build);

}  // namespace ramet::op
