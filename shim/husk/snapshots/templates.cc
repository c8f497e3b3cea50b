#include "shim/husk/snapshots/templates.h"

#include "lib/base/log.h"
#include "shim/husk/base/failure.h"

namespace ramet::husk {
namespace {

// How long a tag is taken to mean the same image.
constexpr auto kResolutionLifetime = std::chrono::minutes(5);

constexpr auto kLongestWaitToBoot = std::chrono::minutes(10);

using ImageRef = std::shared_ptr<const store::Image>;

}  // namespace

Result<Template> Templates::Get(const std::string& ns, const ImageSource& source,
                                const store::PullProgress& progress) {
  const ImageRef image = TRY(Pull(ns, source, progress));
  // So that each self-test boots a guest, and leaves no template behind.
  if (source.reference() == store::kScratchImage) return Boot(ns, source, image);
  return templates_.Get({ns, image->digest, source.shape().SerializeAsString()},
                        [&] { return Boot(ns, source, image); });
}

Result<ImageRef> Templates::Pull(const std::string& ns, const ImageSource& source,
                                 const store::PullProgress& progress) {
  pulled_.DropIf([](const Key&, const Pulled& old) { return old.expiry < Clock::now(); });
  const Key key{ns, source.reference(), source.registry_auth()};
  const auto tell_all = [&](const std::string& text) {
    const std::scoped_lock lock(listeners_mutex_);
    for (auto [it, end] = listeners_.equal_range(key); it != end; ++it) (*it->second)(text);
  };
  const auto pull = [&]() -> Result<Pulled> {
    store::Image image = TRY(deps_.host.images.Pull(ns, source, tell_all));
    return Pulled{std::make_shared<const store::Image>(std::move(image)),
                  After(kResolutionLifetime)};
  };
  std::unique_lock lock(listeners_mutex_);
  const auto listener = listeners_.emplace(key, &progress);
  lock.unlock();
  const Result<Pulled> pulled = pulled_.Get(key, pull);
  lock.lock();
  listeners_.erase(listener);
  lock.unlock();
  progress("");
  return TRY(pulled).image;
}

Result<Template> Templates::Boot(const std::string& ns, const ImageSource& source,
                                 const ImageRef& image) {
  const FairShare::Share turn =
      TRY(Because(Failure::NO_CAPACITY, boots_.Await(ns, After(kLongestWaitToBoot), "images")));
  const auto start = Clock::now();
  const Capacity::Reservation booting = TRY(deps_.capacity.ReserveForBoot(source.shape()));
  const std::unique_ptr<MicroVm> vm = TRY(deps_.dormant.Take());
  Snapshot snapshot = TRY(vm->BootTemplate(*image, source.shape()));
  LogInfo("booted a template of ", Printable(source.reference()), " in ", MicrosSince(start) / 1000,
          " ms");
  return Template{std::make_shared<const Snapshot>(std::move(snapshot)), image};
}

void Templates::Drop(const std::string& ns) {
  const auto in_namespace = [&](const Key& key, const auto&) { return std::get<0>(key) == ns; };
  pulled_.DropIf(in_namespace);
  templates_.DropIf(in_namespace);
  deps_.host.images.Forget(ns);
}

uint64_t Templates::UnusedBytes() {
  uint64_t bytes = 0;
  templates_.ForEach([&](const Key&, const Template& each) {
    if (each.snapshot.use_count() == 1) bytes += each.snapshot->MemoryBytes();
  });
  return bytes;
}

bool Templates::Evict() {
  bool found = false;
  templates_.DropIf([&](const Key& key, const Template& each) {
    if (each.snapshot.use_count() > 1 || std::exchange(found, true)) return false;
    LogInfo("evicted a template of ", std::get<1>(key), " in namespace ", std::get<0>(key));
    return true;
  });
  pulled_.DropIf([](const Key&, const Pulled& each) { return each.image.use_count() == 1; });
  // An image takes no memory, and may be all that a sandbox has while its registry is down.
  const bool short_of_disk =
      std::cmp_less_equal(deps_.capacity.room().disk_bytes(), deps_.options.disk_headroom_bytes);
  return found || (short_of_disk && deps_.host.images.EvictUnused());
}

std::vector<std::pair<std::string, SnapshotRef>> Templates::List() {
  std::vector<std::pair<std::string, SnapshotRef>> all;
  templates_.ForEach([&](const Key& key, const Template& each) {
    all.emplace_back(std::get<0>(key), each.snapshot);
  });
  return all;
}

std::set<std::string> Templates::Namespaces() {
  std::set<std::string> namespaces;
  for (const auto& [ns, snapshot] : List()) namespaces.insert(ns);
  for (const std::string& ns : deps_.host.images.Namespaces()) namespaces.insert(ns);
  return namespaces;
}

}  // namespace ramet::husk
