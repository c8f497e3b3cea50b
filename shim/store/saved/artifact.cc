#include "shim/store/saved/artifact.h"

#include <fcntl.h>
#include <unistd.h>

#include "lib/base/file.h"

namespace ramet::store {

Result<> PushArtifact(const Registry& registry, const Folder& folder) {
  return registry.Upload(folder.path());
}

Result<Blob> PullArtifact(const Registry& registry, const Folder& folder,
                          const Progress& progress) {
  const std::string text = TRY(registry.Manifest(registry.reference().digest));
  const Manifest manifest = TRY(ParseManifest(text));
  TRY(folder.Create());
  Blob digest = TRY(folder.AddText(text));

  // skopeo leaves alone the blobs that its destination has. It writes the configuration in any
  // case, and to a new file.
  const TemporaryDirectory work = TRY(TemporaryDirectory::Create(folder.path()));
  const auto staged = [&](const Blob& blob) {
    return Cat(work.path(), "/", BlobName(blob.digest));
  };
  TRY(MakeDirectories(staged({})));
  std::vector<Blob> missing;
  for (const Blob& blob : manifest.Blobs()) {
    if (!folder.Share(blob)) {
      missing.push_back(blob);
    } else if (link(folder.PathOf(blob.digest).c_str(), staged(blob).c_str()) < 0) {
      return Errno("link ", blob.digest);
    }
  }
  uint64_t missing_bytes = 0;
  for (const Blob& blob : missing) missing_bytes += blob.size;
  TRY(CheckRoom(TRY(Open(folder.path(), O_RDONLY)), missing_bytes, folder.keep_free_bytes()));
  const TreeSize limit{.bytes = manifest.TotalBytes() + (uint64_t{64} << 20), .files = 1024};
  TRY(registry.Download(digest.digest, work.path(), limit, [&](TreeSize size) {
    const uint64_t had = manifest.TotalBytes() - missing_bytes;
    progress(std::min(size.bytes - std::min(size.bytes, had), missing_bytes), missing_bytes);
  }));
  for (const Blob& blob : missing) TRY(folder.Admit(staged(blob), blob));
  return digest;
}

}  // namespace ramet::store
