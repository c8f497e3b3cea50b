#include "shim/store/saved/image_layer.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "lib/base/file.h"
#include "shim/store/image_format.h"
#include "shim/store/layer_table.h"

namespace ramet::store {
namespace {

constexpr std::string_view kImageIdPrefix = "image/";
constexpr size_t kImageKeyDigits = 64;

}  // namespace

// Another release may make other blocks under the same key, so part of the digest is in it too.
std::string ImageLayer::id() const {
  return Cat(kImageIdPrefix, key, '/', description.blob_digest().substr(0, 39));
}

std::string KeyOfImageLayer(std::string_view id) {
  if (!id.starts_with(kImageIdPrefix)) return "";
  return std::string(id.substr(kImageIdPrefix.size(), kImageKeyDigits));
}

Result<ImageLayer> ReadImageLayer(const std::string& path) {
  ImageLayer layer{std::filesystem::path(path).filename(), path};
  if (!layer.description.ParseFromString(TRY(ReadFile(path + kLayerDescriptionFile)))) {
    return Fail("a layer's description is malformed");
  }
  if (access((path + kLayerDiskFile).c_str(), F_OK) < 0) return Errno("find a layer's disk");
  return layer;
}

std::optional<ImageLayer> FindImageLayer(const std::vector<std::string>& directories,
                                         const std::string& key) {
  if (!IsDigest("sha256:" + key)) return std::nullopt;
  for (const std::string& directory : directories) {
    Result<ImageLayer> layer = ReadImageLayer(Cat(directory, '/', key));
    if (layer && IsDigest(layer->description.blob_digest())) return *std::move(layer);
  }
  return std::nullopt;
}

Result<DiskState> StackImageLayers(std::span<const ImageLayer> chain) {
  DiskState disk;
  for (const ImageLayer& each : chain) {
    snapshot::Snapshot table;
    table.add_layers()->set_pinned(true);
    table.mutable_layers(0)->set_id(each.id());
    std::vector<Fd> fds;
    fds.push_back(TRY(Open(each.path + kLayerDiskFile, O_RDONLY)));
    const auto reader = TRY(LayerReader::Create(table, fds));
    disk.bytes = std::max(disk.bytes, each.description.sizes().file_bytes());
    if (!disk.base) {
      disk.base = TRY(reader.Read(0));
      continue;
    }
    const ExtentMap changes = TRY(reader.Read(each.description.changes(), disk.bytes));
    for (const auto& [range, layer] : changes.Extents()) disk.map.Assign(range, layer);
    if (disk.map.size() > kMaxImageExtents) return Fail("its layers are too fragmented");
  }
  return disk;
}

}  // namespace ramet::store
