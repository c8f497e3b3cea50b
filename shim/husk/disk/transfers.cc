#include "shim/husk/disk/transfers.h"

#include <fcntl.h>
#include <unistd.h>

#include "shim/husk/disk/peer.h"
#include "shim/store/disk.h"
#include "shim/store/saved/artifact.h"

namespace ramet::husk {
namespace {

constexpr auto kLongestWaitForRegistry = std::chrono::minutes(10);

Result<store::Registry> OpenRegistry(const Options& options, const Artifact& artifact) {
  return store::Registry::Open(options.images, artifact.reference(), artifact.registry_auth());
}

// For a folder that has received all of the manifest's blobs.
Result<SavedSnapshot> FinishFolder(const store::Folder& folder, const store::Blob& manifest) {
  const store::Contents contents = TRY(folder.Read(manifest));
  TRY(folder.Finish(contents));
  return Describe(folder, contents);
}

class FolderUpload final : public Upload {
 public:
  FolderUpload(store::Folder folder, const store::Blob& manifest)
      : folder_(std::move(folder)), manifest_(manifest), wanted_{manifest} {}

  Result<Wanted> Write(const WriteBlobRequest& request) override {
    const std::string partial = folder_.PathOf("partial");
    const Fd file = TRY(Open(partial, O_WRONLY | O_CREAT | O_APPEND));
    uint64_t offset = lseek(file.get(), 0, SEEK_END);

    const store::Blob blob = wanted_.back();
    if (request.digest() == blob.digest && request.offset() == offset) {
      if (request.data().size() > blob.size - offset) {
        return store::Corrupt(blob.digest, " has more than its ", blob.size, " bytes");
      }
      TRY(store::CheckRoom(file, request.data().size(), folder_.keep_free_bytes()));
      TRY(WriteAll(file.get(), request.data()));
      offset += request.data().size();
    }
    if (offset == blob.size) {
      TRY(folder_.Admit(partial, blob));
      offset = 0;
      wanted_.pop_back();
      if (blob.digest == manifest_.digest) wanted_ = TRY(folder_.ReadManifest(manifest_)).Blobs();
      std::erase_if(wanted_, [&](const store::Blob& each) { return folder_.Share(each); });
    }

    Wanted wanted;
    if (wanted_.empty()) return wanted;
    *wanted.mutable_blob() = ToMessage(wanted_.back());
    wanted.set_offset(offset);
    return wanted;
  }

  Result<SavedSnapshot> Finish() override { return FinishFolder(folder_, manifest_); }

 private:
  const store::Folder folder_;
  const store::Blob manifest_;
  // The last is the blob in hand. At first that is the manifest, which names the rest.
  std::vector<store::Blob> wanted_;
};

}  // namespace

Result<SavedSnapshot> NetworkTransfers::Fetch(const Ref& ref, const Peer& peer,
                                              const Progress& progress) {
  const store::Folder folder = disk_.FolderOf(ref);
  TRY(FetchBlobs(options_, ref, peer, folder, disk_.layers(), progress));
  return FinishFolder(folder, FromMessage(peer.manifest()));
}

Result<VmRecord> NetworkTransfers::FetchRecord(const Ref& ref, const Peer& peer) {
  return FetchVmRecord(options_, ref, peer);
}

Result<SavedSnapshot> NetworkTransfers::Pull(const Ref& ref, const Artifact& artifact,
                                             const Progress& progress) {
  const store::Folder folder = disk_.FolderOf(ref);
  const store::Registry registry = TRY(OpenRegistry(options_, artifact));
  const FairShare::Share turn =
      TRY(registry_turns_.Await(ref.ns(), After(kLongestWaitForRegistry), "pushes and pulls"));
  return FinishFolder(folder, TRY(store::PullArtifact(registry, folder, progress)));
}

Result<> NetworkTransfers::Push(const Ref& ref, const Artifact& artifact) {
  const FairShare::Share turn =
      TRY(registry_turns_.Await(ref.ns(), After(kLongestWaitForRegistry), "pushes and pulls"));
  return store::PushArtifact(TRY(OpenRegistry(options_, artifact)), disk_.FolderOf(ref));
}

Result<std::unique_ptr<Upload>> NetworkTransfers::BeginUpload(const Ref& ref,
                                                              const Blob& manifest) {
  const store::Folder folder = disk_.FolderOf(ref);
  TRY(folder.Create());
  return {std::make_unique<FolderUpload>(folder, FromMessage(manifest))};
}

}  // namespace ramet::husk
