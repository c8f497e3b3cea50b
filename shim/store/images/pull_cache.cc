#include "shim/store/images/pull_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <sstream>

#include "lib/base/file.h"
#include "lib/base/sha256.h"
#include "shim/store/images/preloaded.h"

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
  PullProgress progress;

  std::string KeyOf(const std::string& digest) const {
    return Sha256(Cat(registry.reference().repository, '@', digest));
  }
  std::string RepositoryHash() const { return Sha256(registry.reference().repository); }
  std::string GrantName(const std::string& digest) const { return Cat(ns, '.', KeyOf(digest)); }
};

// One pull's hold on the layers that it builds on, and its place among its namespace's pulls.
class PullCache::Pulling final : public Shelf {
 public:
  Pulling(PullCache& cache, const Request& request) : cache_(cache), request_(request) {}
  Pulling(const Pulling&) = delete;
  ~Pulling() override {
    const std::scoped_lock lock(cache_.mutex_);
    for (const std::string& key : held_) cache_.held_.erase(cache_.held_.find(key));
    for (const Step& step : missing_) cache_.awaited_.erase({request_.ns, step.name});
    cache_.pull_ended_.NotifyAll();
  }

  // Returns the layers that need no download. If the namespace is getting the next one already, it
  // waits for that. It doesn't join another namespace's pull, which may be slow for reasons of its
  // own.
  Result<std::vector<ImageLayer>> Begin(const Recipe& recipe) {
    std::vector<ImageLayer> chain;
    std::span<const Step> missing;
    const auto is_free = [&] {
      chain = Usable(recipe);
      missing = std::span(recipe.steps).subspan(chain.size());
      return std::ranges::none_of(missing, [&](const Step& step) {
        return cache_.awaited_.contains({request_.ns, step.name});
      });
    };
    std::unique_lock lock(cache_.mutex_);
    if (!cache_.pull_ended_.WaitUntil(lock, After(kLongestWaitToPull), is_free)) {
      return Error{"the node is still pulling one of its layers for another image", EBUSY};
    }
    missing_ = missing;
    for (const Step& step : missing_) cache_.awaited_.emplace(request_.ns, step.name);
    for (const ImageLayer& layer : chain) Hold(layer.key);
    return chain;
  }

  Result<ImageLayer> Obtain(const std::string& key,
                            const std::function<Result<std::string>()>& make) override {
    const auto find = [&] { return FindImageLayer(cache_.options_.LayerDirectories(), key); };
    const std::string path = Cat(cache_.layers_, '/', key);
    std::unique_lock lock(cache_.mutex_);
    Hold(key);
    std::optional<ImageLayer> layer = find();
    if (!layer) {
      lock.unlock();
      const std::string made = TRY(make());
      lock.lock();
      if (layer = find(); !layer) {
        TRY(MakeDirectories(cache_.layers_));
        TRY(RemoveTree(path));
        if (rename(made.c_str(), path.c_str()) < 0) return Errno("make ", path);
        layer = TRY(ReadImageLayer(path));
      }
    }
    // Without this, as for a preloaded layer, each namespace downloads it once.
    (void)WriteFile(cache_.ProofPath(request_, key), "");
    return *std::move(layer);
  }

 private:
  // These two need the cache's mutex.
  std::vector<ImageLayer> Usable(const Recipe& recipe) const {
    std::vector<ImageLayer> chain;
    std::vector<std::string> keys;
    for (const Step& step : recipe.steps) {
      auto layer = FindImageLayer(cache_.options_.LayerDirectories(), LayerKey(step, chain));
      if (!layer) break;
      keys.push_back(layer->key);
      chain.push_back(*std::move(layer));
    }
    chain.resize(cache_.CountAllowed(request_, keys));
    return chain;
  }
  void Hold(const std::string& key) { cache_.held_.insert(held_.emplace_back(key)); }

  PullCache& cache_;
  const Request& request_;
  std::vector<std::string> held_;
  std::span<const Step> missing_;
};

PullCache::PullCache(ImageOptions options) : options_(std::move(options)) {
  EndConfined(options_);
  std::vector<Fd> closing;
  const std::scoped_lock lock(mutex_);
  // On a full disk these fail, and are tried again with each pull.
  (void)MakeDirectories(images_);
  (void)MakeDirectories(layers_);
  (void)MakeDirectories(grants_directory_);
  for (const std::string& name : NamesIn(grants_directory_)) {
    const Result<std::string> text = ReadFile(Cat(grants_directory_, '/', name), 1024);
    Grant& grant = grants_[name];
    std::istringstream(text ? *text : "") >> grant.digest >> grant.image_key >> grant.auth_hash >>
        grant.repository_hash;
  }
  // A kill can leave a draft, and a power cut an empty file.
  Revoke([](const std::string& name, const Grant& grant) {
    return name.ends_with(".new") || !IsDigest(grant.digest) ||
           !IsDigest("sha256:" + grant.image_key);
  });
  RemoveUngranted(closing);
}

Result<Image> PullCache::Pull(const std::string& ns, const std::string& reference,
                              const std::string& auth, const PullProgress& progress) {
  const auto pull = [&]() -> Result<Image> {
    Registry registry = TRY(Registry::Open(options_, reference, auth, providers_.AsSource()));
    return Get({ns, std::move(registry), Sha256(auth), progress});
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
  std::optional<Image> known;
  const auto resolve = [&]() -> Result<Resolution> {
    const FairShare::Share turn =
        TRY(lookups_.Await(request.ns, After(kLongestWaitToPull), "pulls"));
    known = Revalidate(request);
    return known ? Resolution{} : ResolveImage(request.registry);
  };
  const Result<Resolution> resolution = resolve();
  if (known) return *std::move(known);
  if (resolution) return Fetch(request, *resolution);
  if (granted && resolution.error().code == kRegistryTrouble) return *std::move(granted);
  return resolution.error();
}

std::optional<Image> PullCache::Revalidate(const Request& request) {
  // Any namespace's will do. It only says which image the repository has given for a digest.
  const auto find_digest = [&](const std::string& name_ending) -> std::optional<std::string> {
    const std::string repository = request.RepositoryHash();
    const std::scoped_lock lock(mutex_);
    for (const auto& [name, grant] : grants_) {
      if (grant.repository_hash == repository && name.ends_with(name_ending)) return grant.digest;
    }
    return std::nullopt;
  };
  if (!find_digest("")) return std::nullopt;
  const std::optional<std::string> named = request.registry.Digest();
  if (!named) return std::nullopt;
  const std::optional<std::string> digest = find_digest(request.KeyOf(*named));
  if (!digest) return std::nullopt;
  Result<Image> kept = Use(request, {*digest, *named});
  return kept ? std::optional(*std::move(kept)) : std::nullopt;
}

Result<Image> PullCache::Fetch(const Request& request, const Resolution& resolution) {
  if (FindPreloaded(options_, resolution.digest)) {
    // These are kept by digest alone, and anybody's index can name any.
    const FairShare::Share turn =
        TRY(lookups_.Await(request.ns, After(kLongestWaitToPull), "pulls"));
    TRY(ReadRecipe(request.registry, resolution));
    return Use(request, resolution);
  }
  if (Result<Image> kept = Use(request, resolution)) return kept;
  const FairShare::Share turn = TRY(pulls_.Await(request.ns, After(kLongestWaitToPull), "pulls"));
  if (Result<Image> kept = Use(request, resolution)) return kept;
  const Recipe recipe = TRY(ReadRecipe(request.registry, resolution));
  Pulling pulling(*this, request);
  std::vector<ImageLayer> chain = TRY(pulling.Begin(recipe));
  if (Result<Image> kept = Use(request, resolution)) return kept;
  const TemporaryDirectory work = TRY(TemporaryDirectory::Create(options_.scratch_directory));
  const Conversion conversion{options_, request.registry, recipe, work.path(), request.progress};
  return Use(request, resolution, TRY(ConvertImage(conversion, std::move(chain), pulling)));
}

Result<Image> PullCache::Use(const Request& request, const Resolution& resolution,
                             const std::string& converted) {
  const Grant grant{resolution.digest, request.KeyOf(resolution.digest), request.auth_hash,
                    request.RepositoryHash()};
  const std::scoped_lock lock(mutex_);
  const std::string path = PathOf(grant.image_key);
  const std::vector<std::string> keys = LayerKeysOf(path);
  if (converted.empty()) {
    // Another namespace may have had the image's layers from elsewhere.
    if (!FindPreloaded(options_, grant.digest) && CountAllowed(request, keys) < keys.size()) {
      return Fail("its repository has not served its layers");
    }
  } else if (keys != LayerKeysOf(converted) || !OpenKept(grant)) {
    TRY(MakeDirectories(images_));
    TRY(RemoveTree(path));
    if (rename(converted.c_str(), path.c_str()) < 0) return Errno("make ", path);
  }
  Result<Image> image = OpenKept(grant);
  if (!image) return image;
  for (const std::string& digest : std::set{resolution.digest, resolution.named_digest}) {
    const std::string name = request.GrantName(digest);
    grants_[name] = grant;
    // One that can't be stored lasts as long as this process.
    (void)MakeDirectories(grants_directory_);
    (void)ReplaceFile(
        Cat(grants_directory_, '/', name),
        Cat(grant.digest, ' ', grant.image_key, ' ', grant.auth_hash, ' ', grant.repository_hash));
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
  if (RemoveUnusedLayers(NamesIn(layers_), closing)) return true;
  std::multimap<std::filesystem::file_time_type, std::string> by_use;
  std::error_code ignored;
  for (const std::string& key : NamesIn(images_)) {
    by_use.emplace(std::filesystem::last_write_time(PathOf(key), ignored), key);
  }
  for (const auto& entry : by_use) {
    const std::string& key = entry.second;
    const std::vector<std::string> layers = LayerKeysOf(PathOf(key));
    if (!layers.empty() && IsOpenElsewhere(Cat(layers_, '/', layers.back(), kLayerDiskFile))) {
      continue;
    }
    Revoke([&](const std::string&, const Grant& grant) { return grant.image_key == key; });
    RemoveUngranted(closing);
    if (access(PathOf(key).c_str(), F_OK) < 0) return true;
  }
  return false;
}

std::string PullCache::PathOf(const std::string& image_key) const {
  return Cat(images_, '/', image_key);
}

std::string PullCache::PathOf(const Grant& grant) const {
  return FindPreloaded(options_, grant.digest).value_or(PathOf(grant.image_key));
}

std::string PullCache::ProofPath(const Request& request, const std::string& layer_key) const {
  return Cat(layers_, '/', layer_key, "/from-", request.RepositoryHash());
}

size_t PullCache::CountAllowed(const Request& request,
                               const std::vector<std::string>& layer_keys) const {
  size_t count = 0;
  // A key depends on all of the layers below, so an image that has one has those too.
  for (auto it = grants_.lower_bound(request.ns + '.');
       it != grants_.end() && it->first.starts_with(request.ns + '.') && count < layer_keys.size();
       ++it) {
    if (NamespaceOfGrant(it->first) != request.ns) continue;
    const std::vector<std::string> own = LayerKeysOf(PathOf(it->second));
    count = std::max<size_t>(count, std::ranges::mismatch(own, layer_keys).in1 - own.begin());
  }
  while (count < layer_keys.size() &&
         access(ProofPath(request, layer_keys[count]).c_str(), F_OK) == 0) {
    ++count;
  }
  return count;
}

Result<Image> PullCache::OpenKept(const Grant& grant) const {
  utimensat(AT_FDCWD, PathOf(grant.image_key).c_str(), nullptr, 0);
  return OpenImage(options_, PathOf(grant), grant.digest);
}

void PullCache::Revoke(const std::function<bool(const std::string&, const Grant&)>& which) {
  std::erase_if(grants_, [&](const auto& entry) {
    if (!which(entry.first, entry.second)) return false;
    unlink(Cat(grants_directory_, '/', entry.first).c_str());
    return true;
  });
}

void PullCache::RemoveLingering() {
  std::vector<Fd> closing;
  const std::scoped_lock lock(mutex_);
  if (!lingering_.empty()) RemoveUnusedLayers(std::exchange(lingering_, {}), closing);
}

bool PullCache::RemoveUnusedLayers(const std::vector<std::string>& among,
                                   std::vector<Fd>& closing) {
  lingering_.clear();
  std::set<std::string> used(held_.begin(), held_.end());
  for (const std::string& image : NamesIn(images_)) {
    for (std::string& key : LayerKeysOf(PathOf(image))) used.insert(std::move(key));
  }
  bool removed = false;
  for (const std::string& key : among) {
    const std::string path = Cat(layers_, '/', key);
    if (used.contains(key)) continue;
    if (IsOpenElsewhere(path + kLayerDiskFile)) {
      lingering_.push_back(key);
      continue;
    }
    for (const char* name : {kLayerDiskFile, kLayerBlobFile}) {
      if (Result<Fd> file = Open(path + name, O_RDONLY)) closing.push_back(*std::move(file));
    }
    if (RemoveTree(path)) removed = true;
  }
  return removed;
}

void PullCache::RemoveUngranted(std::vector<Fd>& closing) {
  std::set<std::string> granted;
  for (const auto& [name, grant] : grants_) granted.insert(grant.image_key);
  for (const std::string& key : NamesIn(images_)) {
    if (!granted.contains(key)) (void)RemoveTree(PathOf(key));
  }
  RemoveUnusedLayers(NamesIn(layers_), closing);
}

}  // namespace ramet::store
