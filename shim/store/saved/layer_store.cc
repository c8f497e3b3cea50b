#include "shim/store/saved/layer_store.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "shim/store/disk.h"
#include "shim/store/layer_table.h"
#include "shim/store/memfd.h"
#include "shim/store/saved/pages.h"

namespace ramet::store {
namespace {

constexpr auto kCopyTimeout = std::chrono::minutes(10);
constexpr size_t kMaxMachineBytes = size_t{4} << 20;
// Past this the older half is forgotten, which costs only the time to encode a layer again.
constexpr size_t kMaxKnownLayers = 65536;

Result<> AwaitCopy(const snapshot::Layer& layer, const std::vector<Fd>& fds) {
  if (!layer.has_copier_fd()) return {};
  // The copier closes its socket when it has ended, whether it succeeded or not.
  TRY(Poll(fds.at(layer.copier_fd()).get(), 0, After(kCopyTimeout)).In("wait for a layer"));
  if (IsSealed(fds.at(layer.fd()))) return {};
  return Error{"the source died before its memory had been copied", EOWNERDEAD};
}

Result<Blob> AddBlob(const Folder& folder, std::string_view key, const Producer& produce) {
  return folder.Add(
      [&](const Fd& file) { return WriteBlob(file, key, produce, folder.keep_free_bytes()); });
}

}  // namespace

Result<Contents> LayerStore::Save(const Folder& folder, const snapshot::Snapshot& state,
                                  const std::vector<Fd>& fds, stored::Config config,
                                  std::string_view key, const Progress& progress) {
  TRY(folder.Create());
  config.set_format_version(kFormatVersion);
  config.set_key_id(KeyId(key));
  *config.mutable_maps() = state;
  config.mutable_maps()->clear_layers();
  config.mutable_maps()->clear_machine();

  Manifest manifest;
  manifest.layers.push_back(TRY(AddBlob(
      folder, key, [&](const Sink& sink) { return sink(state.machine().SerializeAsString()); })));
  uint64_t done = 0, total = 0;
  for (const snapshot::Layer& layer : state.layers()) total += UsageOf(fds.at(layer.fd())).bytes;
  for (const snapshot::Layer& layer : state.layers()) {
    const Known saved = TRY(SaveLayer(folder, layer, fds, key, [&](uint64_t bytes) {
      done += bytes;
      progress(done, std::max(done, total));
    }));
    manifest.layers.push_back(saved.blob);
    stored::Layer& entry = *config.add_layers() = saved.sizes;
    entry.set_pinned(layer.pinned());
  }
  manifest.config = TRY(folder.AddText(config.SerializeAsString()));
  // Read it back as a load would, so that nothing is reported saved that couldn't be loaded.
  Contents contents = TRY(folder.Read(TRY(folder.AddText(FormatManifest(manifest)))));
  TRY(folder.Finish(contents));
  return contents;
}

std::optional<ImageLayer> LayerStore::FindInImages(const Known& layer) const {
  std::optional<ImageLayer> found = FindImageLayer(image_layers_, layer.sizes.image_layer());
  if (!found || found->blob().digest != layer.blob.digest ||
      found->blob().size != layer.blob.size ||
      found->description.sizes().file_bytes() != layer.sizes.file_bytes() ||
      found->description.sizes().data_bytes() != layer.sizes.data_bytes()) {
    return std::nullopt;
  }
  return found;
}

std::optional<LayerStore::Known> LayerStore::SaveImageLayer(const Folder& folder,
                                                            const snapshot::Layer& layer,
                                                            const Fd& file) const {
  const std::optional<ImageLayer> found =
      FindImageLayer(image_layers_, KeyOfImageLayer(layer.id()));
  // A VMM can give any id, but only the files that it was given.
  std::error_code ignored;
  if (!found ||
      !std::filesystem::equivalent(found->path + kLayerDiskFile, Cat("/proc/self/fd/", file.get()),
                                   ignored) ||
      !folder.Adopt(found->path + kLayerBlobFile, found->blob())) {
    return std::nullopt;
  }
  Known known{found->blob(), found->description.sizes()};
  known.sizes.set_image_layer(found->key);
  return known;
}

void LayerStore::AdoptImageLayers(const Folder& folder, const Contents& contents) const {
  for (size_t index = 0; const stored::Layer& sizes : contents.config.layers()) {
    if (const auto found = FindInImages({contents.manifest.layers[++index], sizes})) {
      folder.Adopt(found->path + kLayerBlobFile, found->blob());
    }
  }
}

Result<LayerStore::Known> LayerStore::SaveLayer(const Folder& folder, const snapshot::Layer& layer,
                                                const std::vector<Fd>& fds, std::string_view key,
                                                const std::function<void(uint64_t)>& progress) {
  const Fd& file = fds.at(layer.fd());
  const std::string name = Cat(folder.ns(), "/", KeyId(key), "/", layer.id());
  Known known;
  {
    const std::scoped_lock lock(mutex_);
    if (const auto it = known_.find(name); it != known_.end()) known = it->second;
  }
  // The image may be private too, so with a key its layers are encrypted like any other.
  const auto of_image = key.empty() ? SaveImageLayer(folder, layer, file) : std::nullopt;
  if (of_image) known = *of_image;
  if (of_image || (!known.blob.digest.empty() && folder.Share(known.blob))) {
    progress(UsageOf(file).bytes);
  } else {
    TRY(AwaitCopy(layer, fds));
    known.blob = TRY(AddBlob(folder, key, [&](const Sink& sink) -> Result<> {
      known.sizes = TRY(EncodePages(file, sink, progress));
      return {};
    }));
  }
  if (!layer.id().empty()) Remember(name, known);
  return known;
}

void LayerStore::Remember(const std::string& name, Known known) {
  const std::scoped_lock lock(mutex_);
  known.last_use = ++uses_;
  known_[name] = std::move(known);
  if (known_.size() <= kMaxKnownLayers) return;
  std::erase_if(known_, [&](const auto& entry) {
    return entry.second.last_use + kMaxKnownLayers / 2 < uses_;
  });
}

Result<Contents> LayerStore::Verify(const Folder& folder, const Blob& digest) const {
  Contents contents = TRY(folder.Read(digest));
  for (const Blob& blob : contents.manifest.Blobs()) {
    const Result<> verified = folder.Verify(blob);
    if (verified) continue;
    // Later snapshots mustn't get the damage from the cache of images either.
    for (size_t index = 0; const stored::Layer& sizes : contents.config.layers()) {
      if (contents.manifest.layers[++index].digest != blob.digest) continue;
      const std::optional<ImageLayer> found = FindInImages({blob, sizes});
      if (!found) continue;
      const std::string path = found->path + kLayerBlobFile;
      if (const Result<> own = VerifyBlob(path, blob); !own && own.error().code == kCorrupt) {
        unlink(path.c_str());
      }
      break;
    }
    return verified.error();
  }
  return contents;
}

Result<snapshot::Machine> LayerStore::ReadMachine(const Folder& folder, const Contents& contents,
                                                  std::string_view key) {
  std::string bytes;
  TRY(ReadBlob(folder.PathOf(contents.manifest.layers[0].digest), key,
               [&](std::string_view part) -> Result<> {
                 if ((bytes += part).size() <= kMaxMachineBytes) return {};
                 return Corrupt("the machine's state is over 4 MiB");
               }));
  snapshot::Machine machine;
  if (!machine.ParseFromString(bytes)) return Corrupt("the machine's state is malformed");
  return machine;
}

Result<Loaded> LayerStore::Load(const Folder& folder, const Contents& contents,
                                std::string_view key) {
  Loaded loaded{contents.config.maps()};
  snapshot::Snapshot& state = loaded.state;
  *state.mutable_machine() = TRY(ReadMachine(folder, contents, key));
  const std::set<uint32_t> memory(state.memory().layers().begin(), state.memory().layers().end());
  std::vector<Fd> copies;
  for (const stored::Layer& sizes : contents.config.layers()) {
    const size_t index = loaded.layers.size();
    const Known known{contents.manifest.layers[index + 1], sizes};
    if (!sizes.image_layer().empty() && !key.empty())
      return Corrupt("layer ", index + 1, " is not encrypted");
    snapshot::Layer& layer = *state.add_layers();
    layer.set_fd(index);
    layer.set_pinned(sizes.pinned());
    // The folder has the blob, which proves the right to its contents.
    const auto own = memory.contains(index) ? std::nullopt : FindInImages(known);
    if (Result<Fd> file = own ? Open(own->path + kLayerDiskFile, O_RDONLY) : Error{}) {
      loaded.layers.push_back(std::make_shared<const Fd>(*std::move(file)));
      layer.set_id(own->id());
    } else {
      loaded.layers.push_back(TRY(LoadLayer(folder, known, memory.contains(index), key)));
      layer.set_id(Cat(known.blob.digest, "/", sizes.file_bytes()));
    }
    copies.push_back(TRY(Duplicate(loaded.layers.back()->get())));
    Remember(Cat(folder.ns(), "/", KeyId(key), "/", layer.id()), known);
  }

  const auto check_maps = [&]() -> Result<> {
    const auto reader = TRY(LayerReader::Create(state, copies));
    TRY(reader.Read(state.memory(), state.memory_bytes()));
    TRY(reader.Read(state.patch(), state.memory_bytes()));
    for (const snapshot::Disk& disk : state.disks()) TRY(reader.Read(disk));
    return {};
  };
  if (const Result<> checked = check_maps(); !checked) return Corrupt(checked.error().message);
  return loaded;
}

std::shared_ptr<const Fd> LayerStore::FindLoaded(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(loaded_, [](const auto& entry) { return entry.second.expired(); });
  const auto it = loaded_.find(name);
  return it == loaded_.end() ? nullptr : it->second.lock();
}

Result<std::shared_ptr<const Fd>> LayerStore::LoadLayer(const Folder& folder, const Known& layer,
                                                        bool memory, std::string_view key) {
  const uint64_t size = layer.sizes.file_bytes();
  const std::string name = Cat(folder.ns(), "/", KeyId(key), memory ? "/memory/" : "/disk/", size,
                               "/", layer.sizes.data_bytes(), "/", layer.blob.digest);
  if (std::shared_ptr<const Fd> found = FindLoaded(name)) return found;

  const Fd file =
      TRY(memory ? MakeMemfd("ramet-loaded", size) : Open(directory_, O_TMPFILE | O_RDWR));
  if (ftruncate(file.get(), static_cast<off_t>(size)) < 0) return Errno("size a layer");
  if (!memory) TRY(CheckRoom(file, layer.sizes.data_bytes(), folder.keep_free_bytes()));
  const auto stream = [&](const Sink& sink) {
    return ReadBlob(folder.PathOf(layer.blob.digest), key, sink);
  };
  TRY(DecodePages(stream, layer.sizes, file));
  if (memory) TRY(Seal(file));
  auto shared = std::make_shared<const Fd>(TRY(ReopenReadOnly(file.get())));
  const std::scoped_lock lock(mutex_);
  loaded_[name] = shared;
  return shared;
}

}  // namespace ramet::store
