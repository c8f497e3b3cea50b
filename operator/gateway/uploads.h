// The URLs to which the files of a build are sent.
#pragma once

#include "operator/gateway/cluster_view.h"

namespace ramet::op {

// A path and a query that let anybody send that one upload to the build's namespace, for a few
// hours. Empty while the build has no token.
std::string SignedUploadPath(const Tokens& tokens, const Build& build, const std::string& upload);

// As crds/templatebuilds.yaml has it.
bool IsUploadName(std::string_view name);

}  // namespace ramet::op
