// What images have in common, with each other and with saved snapshots.
#include <future>
#include <random>

#include "shim/store/images/preloaded.h"
#include "shim/store/layer_table.h"
#include "shim/store/saved/layer_store.h"
#include "test/unit/images/fixture.h"

namespace ramet::store {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kBaseBytes = 4 * kMiB;
const std::string kSnapshotKey(kKeyBytes, 'k');

class Sharing : public ImageTest {
 protected:
  Sharing() {
    std::mt19937 random(kBaseBytes);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    std::ranges::generate(base_, [&] { return static_cast<char>(random()); });
    Write("base/data", base_);
  }

  // An image on the base, in a repository of its own. Returns its reference.
  std::string PushTask(const std::string& name) {
    Write(name + "/task", name);
    const std::string descriptor = Push(kDocker, {"base", name});
    return Cat(registry_.host(), '/', name, '@', descriptor.substr(descriptor.find("sha256:"), 71));
  }

  // How many times the registry has served the base.
  uint64_t Downloads() const { return registry_.served_bytes() / kBaseBytes; }

  uint64_t BytesIn(const std::string& directory) const {
    return std::stoull(Output({"du", "-sB1", Path(directory)}));
  }
  ptrdiff_t CountIn(const std::string& directory) const {
    return std::distance(fs::directory_iterator(Path(directory)), {});
  }

  std::string base_ = std::string(kBaseBytes, '\0');
};

TEST_F(Sharing, TenImagesAtOnceDownloadAndKeepTheirBaseOnce) {
  PullCache cache(options_);
  std::vector<std::string> references;
  while (references.size() < 10) references.push_back(PushTask(Cat("task-", references.size())));
  std::vector<std::future<Result<Image>>> pulls;
  pulls.reserve(references.size());
  for (const std::string& reference : references) {
    pulls.push_back(
        std::async(std::launch::async, [&] { return cache.Pull("team", reference, ""); }));
  }
  for (int i = 0; auto& pull : pulls) {
    const FlatDisk disk(Must(pull.get()).disk);
    disk.Check();
    EXPECT_EQ(disk.Ask("cat /task"), Cat("task-", i++));
    EXPECT_TRUE(disk.Ask("cat /data") == base_);
  }
  EXPECT_EQ(Downloads(), 1);
  options_.cache_directory = Path("alone");
  Must(PullCache(options_).Pull("team", references[0], ""));
  EXPECT_LT(BytesIn("pulled"), BytesIn("alone") * 5 / 4);
}

TEST_F(Sharing, ALayerGoesOnlyToThoseWhoseRepositoryHasServedIt) {
  const std::string first = PushTask("first"), second = PushTask("second");
  const std::string base = DigestOf(Output({"gzip", "-c", Path("base.tar")}));
  Must(PullCache(options_).Pull("team", first, ""));
  // The second repository names the base, but doesn't have it. The team has it already.
  registry_.Misbehave("/second/blobs/" + base, 404);
  EXPECT_FALSE(PullCache(options_).Pull("other", second, ""));
  Must(PullCache(options_).Pull("team", second, ""));
  for (const char* ns : {"other", "tea", "team.b"}) {
    EXPECT_FALSE(PullCache(options_).Pull(ns, second, "")) << ns;
  }
  Must(PullCache(options_).Pull("friend", first, ""));
  EXPECT_EQ(Downloads(), 1);

  registry_.Misbehave("no path has this", 0);
  Must(PullCache(options_).Pull("other", second, ""));
  EXPECT_EQ(Downloads(), 2);
  EXPECT_EQ(CountIn("pulled/layers"), 3);
}

TEST_F(Sharing, ALayerGoesWithItsLastImageAndIsMadeAgainIfItIsLost) {
  const std::string first = PushTask("first"), second = PushTask("second");
  PullCache cache(options_);
  Must(cache.Pull("team", first, ""));
  std::optional<Image> open = Must(cache.Pull("team", second, ""));
  EXPECT_TRUE(cache.EvictUnused());
  EXPECT_FALSE(cache.EvictUnused());
  EXPECT_EQ(CountIn("pulled/layers"), 2);

  fs::remove(Path(Cat("pulled/layers/", KeyOfImageLayer(open->disk.base->id), kLayerDiskFile)));
  open.reset();
  EXPECT_TRUE(Ask(Must(cache.Pull("team", second, "")).disk, "cat /data") == base_);
  EXPECT_TRUE(cache.EvictUnused());
  EXPECT_EQ(CountIn("pulled/layers"), 0);
}

TEST_F(Sharing, APulledImageBuildsOnAPreloadedBase) {
  options_.preloaded_directory = Path("preloaded");
  for (const char* name : {"first", "second"}) Must(PreloadImage(options_, PushTask(name)));
  EXPECT_EQ(Downloads(), 1);
  std::string said;
  const auto listen = [&](const std::string& text) { said += text + '\n'; };
  const Image image = Must(PullCache(options_).Pull("team", PushTask("third"), "", listen));
  EXPECT_TRUE(Ask(image.disk, "cat /data") == base_);
  EXPECT_EQ(CountIn("pulled/layers"), 1);
  EXPECT_THAT(said, testing::AllOf(testing::HasSubstr("downloading, 4 of 4 MiB\n"),
                                   testing::HasSubstr("unpacking, 4 of 4 MiB\n"),
                                   testing::HasSubstr("compressing a layer, ")));
}

TEST_F(Sharing, AnImageOfAnyNumberOfArchivesHasFewLayers) {
  std::vector<std::string> layers;
  while (layers.size() < kMaxImageLayers + 2) {
    layers.push_back(Cat("layer-", layers.size()));
    Write(Cat(layers.back(), "/file-", layers.size()), "text");
  }
  Write(Cat(layers.back(), "/.wh.file-", layers.size() - 1));
  Push(kOci, layers);
  const FlatDisk disk(Must(Pull()).disk);
  EXPECT_THAT(disk.Check(), testing::HasSubstr(Cat(' ', 11 + layers.size() - 1, '/')));
  EXPECT_EQ(CountIn("pulled/layers"), kMaxImageLayers);
  Push(kOci, {});
  EXPECT_THAT(FlatDisk(Must(Pull()).disk).Check(), testing::HasSubstr(" 11/"));
}

class SavedImage : public Sharing {
 protected:
  Folder At(const std::string& id, const std::string& ns = "team") const {
    return {Path("saved"), ns, id};
  }

  Contents Save(const Folder& folder, const DiskState& disk, const std::string& key) {
    snapshot::Snapshot state;
    LayerWriter layers(state);
    *state.add_disks() = layers.Add(disk);
    std::vector<Fd> fds;
    for (const int fd : layers.fds()) fds.push_back(Must(Duplicate(fd)));
    return Must(store_.Save(folder, state, fds, {}, key, [](uint64_t, uint64_t) {}));
  }

  static Result<DiskState> Load(LayerStore& store, const Folder& folder, const Blob& digest,
                                const std::string& key) {
    const Loaded loaded = TRY(store.Load(folder, TRY(store.Verify(folder, digest)), key));
    std::vector<Fd> fds;
    for (const auto& layer : loaded.layers) fds.push_back(TRY(Duplicate(layer->get())));
    return TRY(LayerReader::Create(loaded.state, fds)).Read(loaded.state.disks(0));
  }

  static uint64_t BytesRead() {
    return std::stoull(Must(ReadFile("/proc/thread-self/io")).substr(sizeof "rchar:"));
  }

  const std::string task_ = PushTask("task");
  PullCache cache_{options_};
  DiskState disk_ = Must(cache_.Pull("team", task_, "")).disk;
  LayerStore store_{files_.path(), options_.LayerDirectories()};
  // As on a node that lacks the image.
  LayerStore elsewhere_{files_.path()};
};

TEST_F(SavedImage, IsNeitherReadNorCopiedNorExpandedAgain) {
  const uint64_t read = BytesRead(), used = BytesIn("");
  const Blob digest = Save(At("a"), disk_, "").digest;
  EXPECT_LT(BytesRead() - read, kBaseBytes / 100);
  EXPECT_LT(BytesIn("") - used, kBaseBytes / 20);
  const DiskState loaded = Must(Load(store_, At("a"), digest, ""));
  EXPECT_EQ(UsageOf(loaded.base->fd).inode, UsageOf(disk_.base->fd).inode);
  EXPECT_TRUE(Ask(Must(Load(elsewhere_, At("a"), digest, "")), "cat /data") == base_);
}

TEST_F(SavedImage, IsEncryptedOnceForAllSnapshotsThatHoldSecrets) {
  const Contents first = Save(At("a"), disk_, kSnapshotKey);
  for (const Blob& blob : first.manifest.layers) {
    EXPECT_FALSE(
        ReadBlob(At("a").PathOf(blob.digest), "", [](std::string_view) { return Result<>(); }));
  }
  const Contents second = Save(At("b"), disk_, kSnapshotKey);
  EXPECT_LT(At("b").UnsharedBytes(second.manifest), kPageBytes);
  EXPECT_TRUE(Ask(Must(Load(store_, At("b"), second.digest, kSnapshotKey)), "cat /data") == base_);
}

TEST_F(SavedImage, OutlivesTheCacheAndGoesWithItsNamespacesLastSnapshot) {
  const Contents contents = Save(At("a"), disk_, "");
  Save(At("a", "other"), disk_, "");
  for (const char* ns : {"team", "other"}) Must(At("empty", ns).Create());
  disk_ = {};
  cache_.Forget("team");
  ASSERT_EQ(CountIn("pulled/layers"), 0);

  const DiskState loaded = Must(Load(store_, At("a"), contents.digest, ""));
  const Contents again = Save(At("b"), loaded, "");
  EXPECT_LT(At("b").UnsharedBytes(again.manifest), kPageBytes);
  At("a").Remove();
  EXPECT_EQ(Ask(Must(Load(elsewhere_, At("b"), again.digest, "")), "cat /task"), "task");
  At("b").RemoveBlobs();
  EXPECT_EQ(CountIn("saved/team/.pool"), 0);
  At("a", "other").Remove();
  EXPECT_EQ(CountIn("saved/other/.pool"), 0);
}

TEST_F(SavedImage, AnotherNodeWithTheImageHasItsBlobsAlready) {
  const Contents contents = Save(At("a"), disk_, "");
  options_.cache_directory = Path("second-node");
  Must(PullCache(options_).Pull("team", task_, ""));
  const Folder copy(Path("second-saved"), "team", "a");
  Must(copy.Create());
  LayerStore(files_.path(), options_.LayerDirectories()).AdoptImageLayers(copy, contents);
  for (const Blob& blob : std::span(contents.manifest.layers).subspan(1)) Must(copy.Verify(blob));
}

TEST_F(SavedImage, NamingALayerNeitherGainsItNorPutsItInAnEncryptedSnapshot) {
  Layer forged{.fd = Must(MakeTop("/tmp")).read, .id = disk_.base->id};
  const DiskState own{.bytes = kMiB, .base = std::make_shared<const Layer>(std::move(forged))};
  EXPECT_LT(Save(At("a", "other"), own, "").manifest.TotalBytes(), kPageBytes);

  Contents contents = Save(At("a"), disk_, kSnapshotKey);
  contents.config.mutable_layers(0)->set_image_layer(KeyOfImageLayer(disk_.base->id));
  contents.manifest.config = Must(At("a").AddText(contents.config.SerializeAsString()));
  const Blob changed = Must(At("a").AddText(FormatManifest(contents.manifest)));
  EXPECT_THAT(ErrorOf(Load(store_, At("a"), changed, kSnapshotKey)),
              testing::HasSubstr("not encrypted"));
}

TEST_F(SavedImage, ADamagedBlobReachesNoLaterSnapshot) {
  const Contents contents = Save(At("a"), disk_, "");
  const Fd blob = Must(Open(At("a").PathOf(contents.manifest.layers[1].digest), O_WRONLY));
  Must(WriteAllAt(blob.get(), "damage", 1000));
  EXPECT_EQ(Load(store_, At("a"), contents.digest, "").error().code, kCorrupt);
  const Blob later = Save(At("b"), disk_, "").digest;
  EXPECT_TRUE(Ask(Must(Load(elsewhere_, At("b"), later, "")), "cat /data") == base_);
}

}  // namespace
}  // namespace ramet::store
