// A node's cache of images. The registry has only one, under any name.
#pragma once

#include <functional>
#include <set>

#include "shim/husk/host/image_puller.h"

namespace ramet::sim {

inline constexpr const char* kImageDigest =
    "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

class FakeImages final : public husk::ImagePuller {
 public:
  FakeImages(std::function<Result<>()> reach_registry, std::function<bool()> is_disk_full)
      : reach_registry_(std::move(reach_registry)), is_disk_full_(std::move(is_disk_full)) {}

  // Whether the namespace has pulled the image, and no full disk has needed its room since.
  bool owes(const std::string& ns) const { return owed_.contains(ns); }

  Result<store::Image> Pull(const std::string& ns, const husk::ImageSource& source,
                            const store::PullProgress& /*progress*/) override {
    if (!source.reference().ends_with(kImageDigest) || !granted_.contains(ns)) {
      TRY(reach_registry_());
    }
    granted_.insert(ns);
    owed_.insert(ns);
    return store::Image{.digest = kImageDigest};
  }
  std::vector<std::string> Namespaces() override { return {granted_.begin(), granted_.end()}; }
  void Forget(const std::string& ns) override { granted_.erase(ns); }
  bool EvictUnused() override {
    if (is_disk_full_()) owed_.clear();
    return !std::exchange(granted_, {}).empty();
  }

 private:
  const std::function<Result<>()> reach_registry_;
  const std::function<bool()> is_disk_full_;
  std::set<std::string> granted_;
  std::set<std::string> owed_;
};

}  // namespace ramet::sim
