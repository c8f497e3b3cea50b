// The images that a node has pulled, and which namespaces may have each.
#pragma once

#include <map>
#include <set>

#include "lib/base/fair_share.h"
#include "lib/base/thread.h"
#include "shim/store/images/conversion.h"
#include "shim/store/images/providers.h"

namespace ramet::store {

// An image is kept under its repository and its digest, and a namespace gets it only once that
// repository has given it the manifest, or answered its HEAD request for that. So nobody gains an
// image, or plants one, by naming its digest in a registry of their own.
//
// A layer is kept once, for all images. A pull does without its download only if the namespace has
// an image with it already, or the same repository has served it before.
//
// Images and rights outlive the process. Thread-safe.
class PullCache {
 public:
  // Takes over what an earlier process has left.
  explicit PullCache(ImageOptions options);

  // `auth` is the contents of .dockerconfigjson, or empty. A digest that the namespace has pulled
  // needs no registry; if `auth` has changed since, the registry is asked but needn't answer.
  // It waits for the namespace's share of pulls, and fails with EBUSY if that takes too long.
  Result<Image> Pull(const std::string& ns, const std::string& reference, const std::string& auth,
                     const PullProgress& progress = {});

  // Those that have a right to any image.
  std::vector<std::string> Namespaces();
  // Ends a namespace's rights, and deletes the images to which no other has one. A layer that is
  // open goes soon after it is closed.
  void Forget(const std::string& ns);
  // Deletes the layers that are no image's, or else the least recently used image whose last layer
  // nobody has open. Returns whether there was any. A layer that is open always stays.
  bool EvictUnused();

 private:
  // A namespace's right to the image that one digest leads to, which may be an index's.
  struct Grant {
    std::string digest;
    // These are SHA-256 in hexadecimal. An earlier release's grant lacks the last.
    std::string image_key;
    std::string auth_hash;
    std::string repository_hash;
  };
  struct Request;
  class Pulling;

  Result<Image> Get(const Request& request);
  // The image that the reference names today, if the node has it, with no request that a registry
  // counts.
  std::optional<Image> Revalidate(const Request& request);
  Result<Image> Fetch(const Request& request, const Resolution& resolution);
  // Opens the image if it is here, and grants it. With `converted`, it moves that in first.
  // Without, the namespace must have a right to each layer, unless the image is preloaded.
  Result<Image> Use(const Request& request, const Resolution& resolution,
                    const std::string& converted = "");
  std::string PathOf(const std::string& image_key) const;
  std::string PathOf(const Grant& grant) const;
  // The file that says that the request's repository has served a layer's archives.
  std::string ProofPath(const Request& request, const std::string& layer_key) const;

  void RemoveLingering();

  // These need `mutex_`. Freeing a file takes time, so the last two leave that to `closing`.
  // How many of the layers, from the first on, the request may have without a download.
  size_t CountAllowed(const Request& request, const std::vector<std::string>& layer_keys) const;
  Result<Image> OpenKept(const Grant& grant) const;
  void Revoke(const std::function<bool(const std::string& name, const Grant&)>& which);
  bool RemoveUnusedLayers(const std::vector<std::string>& among, std::vector<Fd>& closing);
  void RemoveUngranted(std::vector<Fd>& closing);

  const ImageOptions options_;
  const std::string images_ = options_.cache_directory + kImagesFolder;
  const std::string layers_ = options_.cache_directory + kLayersFolder;
  const std::string grants_directory_ = options_.cache_directory + "/grants";
  Providers providers_{options_.providers, options_.patience};
  FairShare lookups_{8};
  FairShare pulls_{4};
  std::mutex mutex_;  // Guards the three directories, and what follows.
  // By file name: the namespace, a dot, and the key of a repository and a digest.
  std::map<std::string, Grant> grants_;
  // The keys of the layers that pulls under way build on.
  std::multiset<std::string> held_;
  // The namespaces and the names of the steps that they are to download.
  std::set<std::pair<std::string, std::string>> awaited_;
  CondVar pull_ended_;
  // The keys of the layers that are no image's, and have stayed only because they were open.
  std::vector<std::string> lingering_;
  Thread sweeping_{[this](const std::stop_token& stop) {
    while (Sleep(std::chrono::seconds(2), stop)) RemoveLingering();
  }};
};

}  // namespace ramet::store
