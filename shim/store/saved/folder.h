// One saved snapshot's directory, which is an OCI layout.
//
// Its blobs are hard links into a pool that the snapshots of one namespace share. So the file
// system counts the references, and a blob with one link left is garbage. An image's blob has links
// from outside the namespace too, so an empty file beside it, its claim, is counted in its place.
#pragma once

#include "shim/store/saved/manifest.h"

namespace ramet::store {

// What a folder holds, with its manifest and configuration checked.
struct Contents {
  Blob digest;
  Manifest manifest;
  stored::Config config;
};

// Holds only paths, and no open files. Different folders can be used at the same time.
class Folder {
 public:
  // Neither name has a dot or a slash. Filling it, or loading from it, leaves `keep_free_bytes` of
  // the disk.
  Folder(const std::string& root, const std::string& ns, const std::string& id,
         uint64_t keep_free_bytes = 0);
  // As namespace and id.
  static std::vector<std::pair<std::string, std::string>> List(const std::string& root);

  const std::string& ns() const { return ns_; }
  const std::string& path() const { return path_; }
  uint64_t keep_free_bytes() const { return keep_free_bytes_; }
  std::string PathOf(const std::string& digest) const;

  // Creates the directory. Only its owner can read it, or anything that is put in it.
  Result<> Create() const;
  // Links the blob into this folder from the namespace's pool. False if the pool doesn't have it.
  bool Share(const Blob& blob) const;
  // Links a durable blob of the cache of images into the folder and the pool. False if it can't.
  bool Adopt(const std::string& file, const Blob& blob) const;
  // Writes a blob, and syncs it. `fill` gets an empty file.
  Result<Blob> Add(const std::function<Result<Blob>(const Fd&)>& fill) const;
  Result<Blob> AddText(const std::string& text) const;
  // Checks and syncs a file that has come from elsewhere, and moves it in.
  Result<> Admit(const std::string& file, const Blob& blob) const;
  // Writes the index, drops all blobs but the manifest's, and syncs the directories.
  Result<> Finish(const Contents& contents) const;

  // The size of those of the manifest's blobs that no other folder has.
  uint64_t UnsharedBytes(const Manifest& manifest) const;

  // Checks the digest. A damaged blob leaves the pool, so that no later snapshot shares it.
  Result<> Verify(const Blob& blob) const;
  Result<Manifest> ReadManifest(const Blob& digest) const;
  Result<Contents> Read(const Blob& digest) const;

  // These two also collect the pool's garbage.
  void RemoveBlobs() const;
  void Remove() const;

 private:
  std::string PooledPathOf(const std::string& digest) const;
  bool LinkFromPool(const Blob& blob) const;
  void Collect() const;

  std::string ns_;
  std::string pool_;
  std::string path_;
  uint64_t keep_free_bytes_;
};

// Syncs a file or a directory.
Result<> Sync(const std::string& path);

}  // namespace ramet::store
