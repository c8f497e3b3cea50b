// Diffs and merges whose answers fit a model's context. `arguments` have been checked.
#pragma once

#include "cli/mcp/tools.h"

namespace ramet::cli::mcp {

Result<kube::Json> BoundedDiff(const Toolbox& toolbox, const kube::Json& arguments,
                               const std::stop_token& stop);
Result<kube::Json> BoundedMerge(const Toolbox& toolbox, const kube::Json& arguments,
                                const std::stop_token& stop);

}  // namespace ramet::cli::mcp
