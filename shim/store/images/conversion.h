// Turns an image in a registry into a chain of layers, and makes only those that are missing.
#pragma once

#include "shim/store/registry.h"
#include "shim/store/saved/image_layer.h"

namespace ramet::store {

// Each takes a descriptor in every fork. The last holds all of an image's further archives.
inline constexpr size_t kMaxImageLayers = 32;

struct Resolution {
  // Of the linux/amd64 image.
  std::string digest;
  // Of what the reference names: the same, or an index.
  std::string named_digest;
  std::string named_manifest;
};

// Asks the registry what its reference means, which also proves the right to read that.
Result<Resolution> ResolveImage(const Registry& registry);

// The making of one layer.
struct Step {
  std::vector<ImageManifest::Layer> archives;
  // SHA-256 of its archives' digests, and of all those below.
  std::string name;
};

struct Recipe {
  // Of the image's manifest, and of its configuration.
  std::string digest;
  std::string config;
  // At least one.
  std::vector<Step> steps;
};

// Fails unless the registry has the manifest that its index names, and that is usable.
Result<Recipe> ReadRecipe(const Registry& registry, const Resolution& resolution);

// The key of the layer that a step makes on top of `below`. It depends on their very blocks, which
// another release may lay out otherwise.
std::string LayerKey(const Step& step, std::span<const ImageLayer> below);

// Where a conversion finds and leaves layers.
class Shelf {
 public:
  virtual ~Shelf() = default;

  // For a step whose archives the registry has just served. Returns the layer with that key, which
  // stays until the conversion has ended. If there is none, `make` gives a directory to move in.
  virtual Result<ImageLayer> Obtain(const std::string& key,
                                    const std::function<Result<std::string>()>& make) = 0;
};

struct Conversion {
  const ImageOptions& options;
  const Registry& registry;
  const Recipe& recipe;
  // An empty directory on the shelf's file system.
  std::string work;
  PullProgress progress;
};

// `chain` has the layers of the first steps, which are not downloaded. Returns a directory in
// `work` for OpenImage. All that it has made is synced.
Result<std::string> ConvertImage(const Conversion& conversion, std::vector<ImageLayer> chain,
                                 Shelf& shelf);

// These two take the directory of a converted image.
std::vector<std::string> LayerKeysOf(const std::string& directory);
Result<Image> OpenImage(const ImageOptions& options, const std::string& directory,
                        const std::string& digest);

}  // namespace ramet::store
