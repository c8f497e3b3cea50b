// Saved snapshots in the node's state directory, as docs/snapshot-format.md describes them.
#pragma once

#include "shim/husk/base/options.h"
#include "shim/husk/host/snapshot_disk.h"
#include "shim/store/saved/layer_store.h"

namespace ramet::husk {

class LocalSnapshots final : public SnapshotDisk {
 public:
  explicit LocalSnapshots(const Options& options);

  store::Folder FolderOf(const Ref& ref,
                         Snapshot::Purpose purpose = Snapshot::Purpose::kBranch) const;
  const store::LayerStore& layers() const { return layers_; }

  std::vector<Ref> List() const override;
  std::string FolderPath(const Ref& ref) const override { return FolderOf(ref).path(); }
  Result<> CreateFolder(const Ref& ref) override { return FolderOf(ref).Create(); }
  void RemoveBlobs(const Ref& ref) override { FolderOf(ref).RemoveBlobs(); }
  void RemoveFolder(const Ref& ref) override { FolderOf(ref).Remove(); }
  Result<> Uninstall() override;

  Result<SavedSnapshot> Save(const Ref& ref, const Snapshot& snapshot, std::string_view key,
                             const Progress& progress) override;
  Result<> CheckLoadable(const Ref& ref, const Blob& manifest, const Keys& keys) const override;
  Result<Snapshot> Load(const Ref& ref, const Blob& manifest, const Keys& keys,
                        const Reserve& reserve) override;
  Result<Chunk> ReadBlob(const ReadBlobRequest& request) const override;
  Result<Difference> Compare(const Snapshot& first, const Snapshot& second) const override;

 private:
  struct Verified {
    // With no state or layers yet.
    Snapshot snapshot;
    store::Contents contents;
    std::string key;
  };

  Result<Verified> Verify(const store::Folder& folder, const Blob& manifest,
                          const Keys& keys) const;

  const Options& options_;
  const std::string root_;
  store::LayerStore layers_;
};

// What the folder holds, once it is whole.
Result<SavedSnapshot> Describe(const store::Folder& folder, const store::Contents& contents);

Blob ToMessage(const store::Blob& blob);
inline store::Blob FromMessage(const Blob& blob) { return {blob.digest(), blob.size()}; }

}  // namespace ramet::husk
