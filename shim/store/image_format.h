// Parsers for image references, manifests and configurations. All input here is untrusted.
#pragma once

#include <string>
#include <string_view>

#include "shim/store/image.h"

namespace ramet::store {

struct Reference {
  // As written, with the registry if it names one.
  std::string repository;
  // Either may be empty.
  std::string tag;
  std::string digest;
};

Result<Reference> ParseReference(std::string_view text);

// "sha256:" and 64 lower-case hexadecimal digits, so also safe as a file name.
bool IsDigest(std::string_view text);
std::string DigestOf(std::string_view bytes);

// The digest of `manifest`, or of the linux/amd64 image if it is an index.
Result<std::string> SelectImage(const std::string& manifest);

struct ImageManifest {
  struct Layer {
    std::string digest;
    uint64_t bytes = 0;
  };
  // Its digest.
  std::string config;
  std::vector<Layer> layers;
};

// It fails unless all of the image is in the registry, and within the size limit.
Result<ImageManifest> ParseImageManifest(const std::string& manifest);

// Fills in every field of the Image but its digest and its disk.
Result<Image> ParseImageConfig(const std::string& config);

}  // namespace ramet::store
