// One repository of an OCI registry, reached through a jailed skopeo.
#pragma once

#include "shim/store/image_format.h"
#include "shim/store/image_tree.h"

namespace ramet::store {

// The Error::code of a registry that is down, slow, limiting its rate or otherwise in trouble. One
// that has refused the request has none.
inline constexpr int kRegistryTrouble = EREMOTEIO;

class Registry {
 public:
  // `auth` is the contents of .dockerconfigjson, or empty.
  static Result<Registry> Open(const ImageOptions& options, const std::string& reference,
                               const std::string& auth);

  const Reference& reference() const { return reference_; }

  // That with `digest`, or if that is empty, the one that the tag names.
  Result<std::string> Manifest(const std::string& digest) const;

  // Copies to the image "i" of the OCI layout in `directory`, for as long as bytes keep coming.
  // Each blob stays as it is. A layer for which the layout has any file already is passed over.
  Result<> Download(const std::string& digest, const std::string& directory, TreeSize limit,
                    const std::function<void(TreeSize)>& measured = {}) const;
  // Copies the OCI layout in `directory` to the tag, as it is.
  Result<> Upload(const std::string& directory) const;

 private:
  Registry(ImageOptions options, Reference reference, std::string credentials)
      : options_(std::move(options)),
        reference_(std::move(reference)),
        credentials_(std::move(credentials)) {}

  std::string Name(const std::string& digest) const;
  Job Skopeo(const std::vector<std::string>& arguments) const;
  Job Copy(const std::string& from, const std::string& to) const;
  const char* verify_tls() const;

  ImageOptions options_;
  Reference reference_;
  std::string credentials_;
};

}  // namespace ramet::store
