#pragma once

#include "shim/husk/base/failure.h"
#include "shim/husk/host/image_puller.h"
#include "shim/store/images/pull_cache.h"
#include "shim/store/registry.h"

namespace ramet::husk {

// Pulls images from their registries, and keeps them as disks.
class RegistryPuller final : public ImagePuller {
 public:
  explicit RegistryPuller(store::ImageOptions options)
      : scratch_directory_(options.scratch_directory), cache_(std::move(options)) {}

  Result<store::Image> Pull(const std::string& ns, const ImageSource& source,
                            const store::PullProgress& progress) override {
    Result<store::Image> image =
        source.reference() == store::kScratchImage
            ? store::MakeScratchImage(scratch_directory_)
            : cache_.Pull(ns, source.reference(), source.registry_auth(), store::Paced(progress));
    if (!image) return Because(ReasonFor(image.error().code), image.error().message);
    return image;
  }
  std::vector<std::string> Namespaces() override { return cache_.Namespaces(); }
  void Forget(const std::string& ns) override { cache_.Forget(ns); }
  bool EvictUnused() override { return cache_.EvictUnused(); }

 private:
  static Failure::Reason ReasonFor(int code) {
    switch (code) {
      case 0:
      case store::kProgramFailed:
        return Failure::IMAGE_PULL_FAILED;
      case store::kRegistryTrouble:
        return Failure::REGISTRY_FAILED;
      case EBUSY:
      case EAGAIN:
      case EDQUOT:
      case EINTR:
      case ENOMEM:
      case ENOSPC:
      case ETIMEDOUT:
        return Failure::NO_CAPACITY;
      default:
        return Failure::INTERNAL;
    }
  }

  const std::string scratch_directory_;
  store::PullCache cache_;
};

}  // namespace ramet::husk
