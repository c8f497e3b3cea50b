// Images that an administrator has converted ahead, in a directory that the husk only reads.
#pragma once

#include <optional>

#include "shim/store/image.h"

namespace ramet::store {

// The image's directory, if it is there. `digest` has been checked.
std::optional<std::string> FindPreloaded(const ImageOptions& options, const std::string& digest);

// Pulls and converts an image into `options.preloaded_directory`. Several may run at once.
Result<> PreloadImage(ImageOptions options, const std::string& reference,
                      const PullProgress& progress = {});

}  // namespace ramet::store
