#include "shim/store/pull_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <set>
#include <sstream>

#include "lib/base/file.h"
#include "lib/base/sha256.h"
#include "shim/store/registry.h"

namespace ramet::store {
namespace {

constexpr std::chrono::minutes kLongestWaitToPull{10};

std::vector<std::string> NamesIn(const std::string& directory) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator it(directory, error); !error && it != end(it);
       it.increment(error)) {
    names.push_back(it->path().filename());
  }
  return names;
}

std::string NamespaceOfGrant(const std::string& name) { return name.substr(0, name.rfind('.')); }

// The kernel gives a write lease only on a file that is open nowhere else.
bool IsOpenElsewhere(const std::string& path) {
  const Result<Fd> file = Open(path, O_RDONLY);
  // Whoever opens it in that moment would otherwise end this process with SIGIO.
  return file && fcntl(file->get(), F_SETSIG, SIGURG) == 0 &&
         fcntl(file->get(), F_SETLEASE, F_WRLCK) < 0 && errno == EAGAIN;
}

}  // namespace

struct PullCache::Request {
  std::string ns;
  Registry registry;
  std::string auth_hash;

  std::string KeyOf(const std::string& digest) const {
    return Sha256(Cat(registry.reference().repository, '@', digest));
  }
  std::string GrantName(const std::string& digest) const { return Cat(ns, '.', KeyOf(digest)); }
};

PullCache::PullCache(ImageOptions options) : options_(std::move(options)) {
  EndConfined(options_);
  // On a full disk these fail, and are tried again with each pull.
  (void)MakeDirectories(images_);
  (void)MakeDirectories(grants_directory_);
  for (const std::string& name : NamesIn(grants_directory_)) {
    const Result<std::string> text = ReadFile(Cat(grants_directory_, '/', name), 1024);
    Grant& grant = grants_[name];
    std::istringstream(text ? *text : "") >> grant.digest >> grant.image_key >> grant.auth_hash;
  }
  // A kill can leave a draft, and a power cut an empty file.
  Revoke([](const std::string& name, const Grant& grant) {
    return name.ends_with(".new") || !IsDigest(grant.digest) ||
           !IsDigest("sha256:" + grant.image_key);
  });
  std::vector<Fd> closing;
  RemoveUngranted(closing);
}

Result<Image> PullCache::Pull(const std::string& ns, const std::string& reference,
                              const std::string& auth) {
  const auto pull = [&]() -> Result<Image> {
    Registry registry = TRY(Registry::Open(options_, reference, auth));
    return Get({ns, std::move(registry), Sha256(auth)});
  };
  return pull().In("image ", Printable(reference));
}

Result<Image> PullCache::Get(const Request& request) {
  std::optional<Image> granted;
  if (const std::string& digest = request.registry.reference().digest; !digest.empty()) {
    const std::scoped_lock lock(mutex_);
    if (const auto grant = grants_.find(request.GrantName(digest)); grant != grants_.end()) {
      Result<Image> kept = OpenKept(grant->second);
      if (kept && grant->second.auth_hash == request.auth_hash) return kept;
      if (kept) granted = *std::move(kept);
    }
  }
  const auto resolve = [&]() -> Result<Resolution> {
    const FairShare::Share turn =
        TRY(lookups_.Await(request.ns, After(kLongestWaitToPull), "pulls"));
    return ResolveImage(request.registry);
  };
  const Result<Resolution> resolution = resolve();
  if (resolution) return Fetch(request, *resolution);
  if (granted && resolution.error().code == kRegistryTrouble) return *std::move(granted);
  return resolution.error();
}

Result<Image> PullCache::Fetch(const Request& request, const Resolution& resolution) {
  if (IsPreloaded(options_, resolution.digest)) {
    // These are kept by digest alone, and anybody's index can name any.
    const FairShare::Share turn =
        TRY(lookups_.Await(request.ns, After(kLongestWaitToPull), "pulls"));
    TRY(ConfirmImage(request.registry, resolution));
    return Use(request, resolution);
  }
  if (Result<Image> kept = Use(request, resolution)) return kept;
  const FairShare::Share turn = TRY(pulls_.Await(request.ns, After(kLongestWaitToPull), "pulls"));
  if (Result<Image> kept = Use(request, resolution)) return kept;
  // It doesn't join another namespace's pull, which may be slow for reasons of its own.
  const TemporaryDirectory work = TRY(TemporaryDirectory::Create(options_.scratch_directory));
  return Use(request, resolution,
             TRY(ConvertImage(options_, request.registry, resolution, work.path())));
}

Result<Image> PullCache::Use(const Request& request, const Resolution& resolution,
                             const std::string& converted) {
  const Grant grant{resolution.digest, request.KeyOf(resolution.digest), request.auth_hash};
  const std::scoped_lock lock(mutex_);
  Result<Image> image = OpenKept(grant);
  if (!image && !converted.empty()) {
    const std::string path = PathOf(grant.image_key);
    TRY(MakeDirectories(images_));
    TRY(RemoveTree(path));
    if (rename(converted.c_str(), path.c_str()) < 0) return Errno("make ", path);
    image = OpenKept(grant);
  }
  if (!image) return image;
  for (const std::string& digest : std::set{resolution.digest, resolution.named_digest}) {
    const std::string name = request.GrantName(digest);
    grants_[name] = grant;
    // One that can't be stored lasts as long as this process.
    (void)MakeDirectories(grants_directory_);
    (void)ReplaceFile(Cat(grants_directory_, '/', name),
                      Cat(grant.digest, ' ', grant.image_key, ' ', grant.auth_hash));
  }
  return image;
}

std::vector<std::string> PullCache::Namespaces() {
  const std::scoped_lock lock(mutex_);
  std::set<std::string> namespaces;
  for (const auto& [name, grant] : grants_) namespaces.insert(NamespaceOfGrant(name));
  return {namespaces.begin(), namespaces.end()};
}

void PullCache::Forget(const std::string& ns) {
  std::vector<Fd> closing;
  const std::scoped_lock lock(mutex_);
  Revoke([&](const std::string& name, const Grant&) { return NamespaceOfGrant(name) == ns; });
  RemoveUngranted(closing);
}

bool PullCache::EvictUnused() {
  std::vector<Fd> closing;
  const std::scoped_lock lock(mutex_);
  std::multimap<std::filesystem::file_time_type, std::string> by_use;
  std::error_code ignored;
  for (const std::string& key : NamesIn(images_)) {
    by_use.emplace(std::filesystem::last_write_time(PathOf(key), ignored), key);
  }
  for (const auto& entry : by_use) {
    const std::string& key = entry.second;
    if (IsOpenElsewhere(PathOf(key) + kImageDiskFile)) continue;
    Revoke([&](const std::string&, const Grant& grant) { return grant.image_key == key; });
    Remove(key, closing);
    if (access(PathOf(key).c_str(), F_OK) < 0) return true;
  }
  return false;
}

std::string PullCache::PathOf(const std::string& image_key) const {
  return Cat(images_, '/', image_key);
}

Result<Image> PullCache::OpenKept(const Grant& grant) const {
  if (IsPreloaded(options_, grant.digest)) {
    return OpenImage(PreloadedPath(options_, grant.digest), grant.digest);
  }
  utimensat(AT_FDCWD, PathOf(grant.image_key).c_str(), nullptr, 0);
  return OpenImage(PathOf(grant.image_key), grant.digest);
}

void PullCache::Revoke(const std::function<bool(const std::string&, const Grant&)>& which) {
  std::erase_if(grants_, [&](const auto& entry) {
    if (!which(entry.first, entry.second)) return false;
    unlink(Cat(grants_directory_, '/', entry.first).c_str());
    return true;
  });
}

void PullCache::Remove(const std::string& image_key, std::vector<Fd>& closing) {
  if (Result<Fd> disk = Open(PathOf(image_key) + kImageDiskFile, O_RDONLY)) {
    closing.push_back(*std::move(disk));
  }
  (void)RemoveTree(PathOf(image_key));
}

void PullCache::RemoveUngranted(std::vector<Fd>& closing) {
  std::set<std::string> granted;
  for (const auto& [name, grant] : grants_) granted.insert(grant.image_key);
  for (const std::string& key : NamesIn(images_)) {
    if (!granted.contains(key)) Remove(key, closing);
  }
}

}  // namespace ramet::store
