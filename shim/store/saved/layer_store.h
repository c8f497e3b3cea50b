// Saves snapshots to folders, and loads them again. It remembers which blob holds each layer, so
// that a layer is written once, and loaded once, however many snapshots have it.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "shim/store/saved/folder.h"
#include "shim/store/saved/image_layer.h"

namespace ramet::store {

using Progress = std::function<void(uint64_t done_bytes, uint64_t total_bytes)>;

struct Loaded {
  snapshot::Snapshot state;
  // Read-only, and in the order of the state's layers.
  std::vector<std::shared_ptr<const Fd>> layers;
};

// Thread-safe.
class LayerStore {
 public:
  // Disks' layers are expanded into files with no name in `directory`. Those that are images',
  // and in one of `image_layers`, are neither written nor expanded, but used from there.
  explicit LayerStore(std::string directory, std::vector<std::string> image_layers = {})
      : directory_(std::move(directory)), image_layers_(std::move(image_layers)) {}

  // The caller fills in `config` with the VMM's version and the snapshot's metadata. This waits for
  // layers that are still being filled. Once it returns, all that it wrote would survive a power
  // cut.
  Result<Contents> Save(const Folder& folder, const snapshot::Snapshot& state,
                        const std::vector<Fd>& fds, stored::Config config, std::string_view key,
                        const Progress& progress);

  // Checks the digest of each blob, and then reads the configuration.
  Result<Contents> Verify(const Folder& folder, const Blob& digest) const;
  // These two take what Verify returned, and the key that it names.
  static Result<snapshot::Machine> ReadMachine(const Folder& folder, const Contents& contents,
                                               std::string_view key);
  Result<Loaded> Load(const Folder& folder, const Contents& contents, std::string_view key);

  // Gives the folder those of the snapshot's blobs that the node's images have. This asks for no
  // right to them, so the namespace must be known to hold the whole snapshot elsewhere.
  void AdoptImageLayers(const Folder& folder, const Contents& contents) const;

 private:
  struct Known {
    Blob blob;
    stored::Layer sizes;
    uint64_t last_use = 0;
  };

  // The node's own copy of a saved layer, if that is an image's.
  std::optional<ImageLayer> FindInImages(const Known& layer) const;
  // Links the blob, if the layer is one of the node's images'.
  std::optional<Known> SaveImageLayer(const Folder& folder, const snapshot::Layer& layer,
                                      const Fd& file) const;
  Result<Known> SaveLayer(const Folder& folder, const snapshot::Layer& layer,
                          const std::vector<Fd>& fds, std::string_view key,
                          const std::function<void(uint64_t)>& progress);
  Result<std::shared_ptr<const Fd>> LoadLayer(const Folder& folder, const Known& layer, bool memory,
                                              std::string_view key);
  void Remember(const std::string& name, Known known);
  std::shared_ptr<const Fd> FindLoaded(const std::string& name);

  const std::string directory_;
  const std::vector<std::string> image_layers_;
  std::mutex mutex_;  // Guards the rest.
  // By namespace, key and the layer's id.
  std::map<std::string, Known> known_;
  uint64_t uses_ = 0;
  // By namespace, key, kind, sizes and digest.
  std::map<std::string, std::weak_ptr<const Fd>> loaded_;
};

}  // namespace ramet::store
