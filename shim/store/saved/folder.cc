#include "shim/store/saved/folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <mutex>
#include <set>

#include "lib/base/file.h"
#include "shim/store/image_format.h"

namespace ramet::store {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPool = ".pool";
constexpr const char* kClaimSuffix = ".claim";
constexpr const char* kClaimsFolder = "/claims";

// Keeps a namespace's directory from being removed between two steps of another's creation.
std::mutex directories_mutex;
// Makes a pooled blob and its claim come and go together.
std::mutex claims_mutex;

std::vector<fs::path> Entries(const fs::path& directory) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator it(directory, error); !error && it != end(it); it.increment(error)) {
    paths.push_back(it->path());
  }
  return paths;
}

bool HasSize(const std::string& path, uint64_t size) {
  std::error_code error;
  return fs::file_size(path, error) == size;
}

bool Link(const std::string& from, const std::string& to) {
  return link(from.c_str(), to.c_str()) == 0 || errno == EEXIST;
}

}  // namespace

Result<> Sync(const std::string& path) {
  if (fsync(TRY(Open(path, O_RDONLY)).get()) < 0) return Errno("sync ", path);
  return {};
}

Folder::Folder(const std::string& root, const std::string& ns, const std::string& id,
               uint64_t keep_free_bytes)
    : ns_(ns),
      pool_(Cat(root, "/", ns, "/", kPool)),
      path_(Cat(root, "/", ns, "/", id)),
      keep_free_bytes_(keep_free_bytes) {}

std::vector<std::pair<std::string, std::string>> Folder::List(const std::string& root) {
  std::vector<std::pair<std::string, std::string>> names;
  for (const fs::path& ns : Entries(root)) {
    for (const fs::path& id : Entries(ns)) {
      if (id.filename() != kPool) names.emplace_back(ns.filename(), id.filename());
    }
  }
  return names;
}

std::string Folder::PathOf(const std::string& digest) const {
  return Cat(path_, "/", BlobName(digest));
}

std::string Folder::PooledPathOf(const std::string& digest) const {
  return pool_ / fs::path(BlobName(digest)).filename();
}

Result<> Folder::Create() const {
  const std::scoped_lock lock(directories_mutex);
  const fs::path ns = fs::path(path_).parent_path();
  for (const std::string& path :
       {ns.parent_path().string(), ns.string(), pool_, path_, path_ + "/blobs", PathOf("")}) {
    if (mkdir(path.c_str(), 0700) < 0 && errno != EEXIST) return Errno("make ", path);
  }
  return {};
}

bool Folder::LinkFromPool(const Blob& blob) const {
  const std::string pooled = PooledPathOf(blob.digest);
  if (!HasSize(pooled, blob.size)) return false;
  if (const fs::path claim = pooled + kClaimSuffix; access(claim.c_str(), F_OK) == 0) {
    const fs::path claims = path_ + kClaimsFolder;
    mkdir(claims.c_str(), 0700);
    if (!Link(claim, claims / claim.filename())) return false;
  }
  return Link(pooled, PathOf(blob.digest));
}

bool Folder::Share(const Blob& blob) const {
  const std::scoped_lock lock(claims_mutex);
  return LinkFromPool(blob);
}

bool Folder::Adopt(const std::string& file, const Blob& blob) const {
  const std::scoped_lock lock(claims_mutex);
  if (LinkFromPool(blob)) return true;
  if (!HasSize(file, blob.size)) return false;
  const std::string pooled = PooledPathOf(blob.digest);
  // A claim that is left with no blob is collected like any other.
  return Open(pooled + kClaimSuffix, O_WRONLY | O_CREAT) && Link(file, pooled) &&
         LinkFromPool(blob);
}

Result<Blob> Folder::Add(const std::function<Result<Blob>(const Fd&)>& fill) const {
  const std::string draft = PathOf("draft");
  const Fd file = TRY(Open(draft, O_WRONLY | O_CREAT | O_TRUNC));
  Blob blob = TRY(fill(file));
  if (Share(blob)) {
    unlink(draft.c_str());
    return blob;
  }
  // Only what is already durable enters the pool.
  if (fsync(file.get()) < 0) return Errno("sync a layer");
  const std::string path = PathOf(blob.digest);
  if (link(draft.c_str(), path.c_str()) < 0 && errno != EEXIST) return Errno("make ", path);
  if (rename(draft.c_str(), PooledPathOf(blob.digest).c_str()) < 0) return Errno("pool ", path);
  return blob;
}

Result<Blob> Folder::AddText(const std::string& text) const {
  return Add([&](const Fd& file) -> Result<Blob> {
    TRY(WriteAll(file.get(), text).In("write a snapshot"));
    return Blob{DigestOf(text), text.size()};
  });
}

Result<> Folder::Admit(const std::string& file, const Blob& blob) const {
  TRY(VerifyBlob(file, blob));
  TRY(Sync(file));
  const std::string path = PathOf(blob.digest);
  if (chmod(file.c_str(), 0600) < 0 || rename(file.c_str(), path.c_str()) < 0) {
    return Errno("make ", path);
  }
  if (link(path.c_str(), PooledPathOf(blob.digest).c_str()) < 0 && errno != EEXIST) {
    return Errno("pool ", path);
  }
  return {};
}

Result<> Folder::Finish(const Contents& contents) const {
  std::set<fs::path> wanted = {PathOf(contents.digest.digest)};
  for (const Blob& blob : contents.manifest.Blobs()) wanted.insert(PathOf(blob.digest));
  for (const fs::path& path : Entries(PathOf(""))) {
    if (!wanted.contains(path)) unlink(path.c_str());
  }
  Collect();
  TRY(WriteFile(path_ + "/oci-layout", kLayoutMarker));
  TRY(WriteFile(path_ + "/index.json", FormatIndex(contents.digest)));
  for (const char* name : {"/oci-layout", "/index.json", "/blobs/sha256", "/blobs", "/.", "/..",
                           "/../..", "/../../.."}) {
    TRY(Sync(path_ + name));
  }
  return {};
}

uint64_t Folder::UnsharedBytes(const Manifest& manifest) const {
  uint64_t bytes = 0;
  std::error_code ignored;
  for (const Blob& blob : manifest.Blobs()) {
    if (fs::hard_link_count(PathOf(blob.digest), ignored) <= 2) bytes += blob.size;
  }
  return bytes;
}

Result<> Folder::Verify(const Blob& blob) const {
  const std::string path = PathOf(blob.digest);
  Result<> verified = VerifyBlob(path, blob);
  std::error_code ignored;
  if (const std::string pooled = PooledPathOf(blob.digest);
      !verified && verified.error().code == kCorrupt && fs::equivalent(path, pooled, ignored)) {
    unlink(pooled.c_str());
  }
  return verified;
}

Result<Manifest> Folder::ReadManifest(const Blob& digest) const {
  TRY(Verify(digest));
  return ParseManifest(TRY(ReadFile(PathOf(digest.digest), kMaxManifestBytes)));
}

Result<Contents> Folder::Read(const Blob& digest) const {
  auto manifest = TRY(ReadManifest(digest));
  Contents contents{digest, std::move(manifest)};
  const Blob& config = contents.manifest.config;
  TRY(Verify(config));
  contents.config =
      TRY(ParseConfig(TRY(ReadFile(PathOf(config.digest), kMaxConfigBytes)), contents.manifest));
  return contents;
}

void Folder::RemoveBlobs() const {
  for (const fs::path& path : Entries(PathOf(""))) unlink(path.c_str());
  (void)RemoveTree(path_ + kClaimsFolder);
  Collect();
}

void Folder::Remove() const {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  Collect();
  const std::scoped_lock lock(directories_mutex);
  if (const fs::path ns = fs::path(path_).parent_path(); Entries(ns).size() == 1) {
    fs::remove_all(ns, ignored);
  }
}

void Folder::Collect() const {
  std::error_code ignored;
  for (const fs::path& path : Entries(pool_)) {
    if (fs::hard_link_count(path, ignored) != 1) continue;
    if (path.extension() != kClaimSuffix) {
      unlink(path.c_str());
      continue;
    }
    // Freeing a blob takes time, which is then spent outside the lock.
    const fs::path blob = fs::path(path).replace_extension();
    const Result<Fd> closing = Open(blob, O_RDONLY);
    const std::scoped_lock lock(claims_mutex);
    if (fs::hard_link_count(path, ignored) != 1) continue;
    unlink(blob.c_str());
    unlink(path.c_str());
  }
}

}  // namespace ramet::store
