// A Dockerfile as the spec of a TemplateBuild.
#pragma once

#include <functional>

#include "lib/dockerfile/expand.h"
#include "lib/kube/json.h"

namespace ramet::cli {

// Gives the name of the upload that has the files at a path or a pattern in the context.
using Packer = std::function<Result<std::string>(const std::string& source)>;

// `arguments` are values for its ARGs, and each must have one. An error names its line.
Result<kube::Json> TranslateDockerfile(std::string_view file,
                                       const dockerfile::Variables& arguments, const Packer& pack);

}  // namespace ramet::cli
