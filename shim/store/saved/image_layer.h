// A layer of an image as a node keeps it: a directory, named by its key, that never changes.
//
// It has the blocks that the layer changes in its parent's ext4 twice. Guests read them from a
// sparse file, and saved snapshots link to a blob of that file.
#pragma once

#include <optional>

#include "proto/stored.pb.h"
#include "shim/store/disk.h"
#include "shim/store/saved/blob.h"

namespace ramet::store {

inline constexpr const char* kLayerDiskFile = "/disk";
inline constexpr const char* kLayerBlobFile = "/blob";
inline constexpr const char* kLayerDescriptionFile = "/description";

// In all of an image's layers. The rest of a disk's are left to its guest.
inline constexpr size_t kMaxImageExtents = kMaxDiskExtents / 4;

struct ImageLayer {
  // SHA-256, in hexadecimal.
  std::string key;
  std::string path;
  stored::ImageLayer description;

  Blob blob() const { return {description.blob_digest(), description.blob_bytes()}; }
  // For Layer::id.
  std::string id() const;
};

// The key in an id that ImageLayer gave, or else empty.
std::string KeyOfImageLayer(std::string_view id);

Result<ImageLayer> ReadImageLayer(const std::string& path);
// Looks in each of `directories` in turn. `key` may be any text.
std::optional<ImageLayer> FindImageLayer(const std::vector<std::string>& directories,
                                         const std::string& key);

// The disk that a chain of layers makes. Their descriptions are untrusted.
Result<DiskState> StackImageLayers(std::span<const ImageLayer> chain);

}  // namespace ramet::store
