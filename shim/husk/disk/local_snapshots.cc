#include "shim/husk/disk/local_snapshots.h"

#include <fcntl.h>
#include <unistd.h>

#include "lib/base/file.h"
#include "lib/base/log.h"
#include "shim/husk/disk/compatibility.h"
#include "shim/husk/disk/difference.h"
#include "shim/husk/kvm/processor.h"
#include "shim/store/image_format.h"

namespace ramet::husk {
namespace {

constexpr size_t kChunkBytes = size_t{2} << 20;

uint64_t MemoryToLoad(const stored::Config& config) {
  const auto& used = config.maps().memory().layers();
  uint64_t bytes = 0;
  for (uint32_t index = 0; const stored::Layer& layer : config.layers()) {
    if (std::ranges::find(used, index++) != used.end()) bytes += layer.data_bytes();
  }
  return bytes;
}

Result<std::string> FindKey(const Keys& keys, const std::string& id) {
  if (id.empty()) return std::string();
  for (const std::string& key : keys.keys()) {
    if (store::KeyId(key) == id) return key;
  }
  return Error{Cat("it holds secrets, and this namespace doesn't have its key, ", id),
               store::kNoKey};
}

}  // namespace

Blob ToMessage(const store::Blob& blob) {
  Blob message;
  message.set_digest(blob.digest);
  message.set_size(blob.size);
  return message;
}

Result<SavedSnapshot> Describe(const store::Folder& folder, const store::Contents& contents) {
  SnapshotMetadata metadata = TRY(ReadMetadata(contents.config));
  return SavedSnapshot{.manifest = ToMessage(contents.digest),
                       .metadata = std::move(metadata),
                       .size_bytes = contents.manifest.TotalBytes(),
                       .added_bytes = folder.UnsharedBytes(contents.manifest)};
}

LocalSnapshots::LocalSnapshots(const Options& options)
    : options_(options),
      root_(options.state_directory + "/saved"),
      layers_(options.state_directory, options.images.LayerDirectories()) {}

store::Folder LocalSnapshots::FolderOf(const Ref& ref, Snapshot::Purpose purpose) const {
  uint64_t keep_free_bytes = options_.store_floor_bytes();
  if (purpose == Snapshot::Purpose::kSuspension) keep_free_bytes = options_.reserved_disk_bytes;
  // It would be lost with the node, and its state goes once it has been copied.
  if (purpose == Snapshot::Purpose::kDeparture) keep_free_bytes = 0;
  return {root_, ref.ns(), ref.id(), keep_free_bytes};
}

std::vector<Ref> LocalSnapshots::List() const {
  std::vector<Ref> refs;
  for (const auto& [ns, id] : store::Folder::List(root_)) {
    Ref& ref = refs.emplace_back();
    ref.set_ns(ns);
    ref.set_id(id);
  }
  return refs;
}

Result<> LocalSnapshots::Uninstall() { return RemoveTree(root_); }

Result<SavedSnapshot> LocalSnapshots::Save(const Ref& ref, const Snapshot& snapshot,
                                           std::string_view key, const Progress& progress) {
  stored::Config config;
  config.set_vmm_state_version(snapshot::Machine::VERSION);
  config.set_heritage(snapshot.metadata.SerializeAsString());
  const store::Folder folder = FolderOf(ref, snapshot.purpose);
  return Describe(folder, TRY(layers_.Save(folder, snapshot.state, snapshot.fds, std::move(config),
                                           key, progress)));
}

Result<> LocalSnapshots::CheckLoadable(const Ref& ref, const Blob& manifest,
                                       const Keys& keys) const {
  TRY(Verify(FolderOf(ref), manifest, keys));
  return {};
}

Result<Snapshot> LocalSnapshots::Load(const Ref& ref, const Blob& manifest, const Keys& keys,
                                      const Reserve& reserve) {
  const store::Folder folder = FolderOf(ref);
  auto [snapshot, contents, key] = TRY(Verify(folder, manifest, keys));
  const std::shared_ptr<void> reservation = TRY(reserve(MemoryToLoad(contents.config)));
  store::Loaded loaded = TRY(layers_.Load(folder, contents, key));
  snapshot.state = std::move(loaded.state);
  snapshot.loaded = std::move(loaded.layers);
  for (const auto& layer : snapshot.loaded) snapshot.fds.push_back(TRY(Duplicate(layer->get())));
  return std::move(snapshot);
}

Result<Chunk> LocalSnapshots::ReadBlob(const ReadBlobRequest& request) const {
  if (!store::IsDigest(request.digest())) return Fail("the digest is malformed");
  const Result<Fd> file = Open(FolderOf(request.ref()).PathOf(request.digest()), O_RDONLY);
  if (!file) return Fail("it has no blob ", request.digest());
  Chunk chunk;
  std::string& data = *chunk.mutable_data();
  data.resize(kChunkBytes);
  const ssize_t count =
      pread(file->get(), data.data(), data.size(), static_cast<off_t>(request.offset()));
  if (count < 0) return Errno("read ", request.digest());
  data.resize(count);
  return chunk;
}

Result<Difference> LocalSnapshots::Compare(const Snapshot& first, const Snapshot& second) const {
  return CompareSnapshots(first, second);
}

Result<LocalSnapshots::Verified> LocalSnapshots::Verify(const store::Folder& folder,
                                                        const Blob& manifest,
                                                        const Keys& keys) const {
  Snapshot snapshot;
  const auto overridable = [&](Result<> checked) -> Result<> {
    if (checked || !options_.skip_load_gate) return checked;
    snapshot.gate_warning = checked.error().message;
    LogWarning("--unsafe-skip-load-gate lets ", folder.path(), " load: ", snapshot.gate_warning);
    return {};
  };
  const store::Contents contents = TRY(layers_.Verify(folder, FromMessage(manifest)));
  TRY(overridable(CheckVmmVersion(contents.config)));
  const std::string key = TRY(FindKey(keys, contents.config.key_id()));
  const snapshot::Machine machine = TRY(store::LayerStore::ReadMachine(folder, contents, key));
  snapshot.metadata = TRY(ReadMetadata(contents.config));
  TRY(overridable(CheckCpu(machine, snapshot.metadata.shape(), TRY(NodeProcessor()))));
  TRY(CheckMachine(machine, snapshot.metadata.shape()));
  return Verified{std::move(snapshot), contents, key};
}

}  // namespace ramet::husk
