// The format on disk, over real files.
#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>
#include <random>

#include "lib/base/file.h"
#include "shim/store/extent_map.h"
#include "shim/store/layer_table.h"
#include "shim/store/memfd.h"
#include "shim/store/saved/layer_store.h"
#include "shim/store/saved/pages.h"
#include "test/unit/results.h"

namespace ramet::store {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

constexpr uint64_t kSize = 4 * kMiB;
const std::string kKey(kKeyBytes, 'k');

// Each layer has its text at its own page, which the map takes from it.
struct Sample {
  explicit Sample(const std::vector<std::string>& texts) {
    state.set_memory_bytes(kSize);
    state.mutable_machine()->set_clock_ns(42);
    for (const std::string& text : texts) {
      const uint32_t index = fds.size();
      fds.push_back(Must(MakeMemfd("test", kSize)));
      Must(WriteAllAt(fds.back().get(), text, index * kMiB));
      snapshot::Layer& layer = *state.add_layers();
      layer.set_fd(index);
      layer.set_id(text.substr(0, 8));
      state.mutable_memory()->add_starts(index * kMiB);
      state.mutable_memory()->add_lengths(kMiB);
      state.mutable_memory()->add_layers(index);
    }
  }

  snapshot::Snapshot state;
  std::vector<Fd> fds;
};

std::string Noise(size_t size) {
  std::mt19937 random(size);
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

std::string TextOf(const Loaded& loaded, size_t layer, size_t size) {
  std::string text(size, '?');
  EXPECT_EQ(pread(loaded.layers.at(layer)->get(), text.data(), size, layer * kMiB), size);
  return text;
}

class Saved : public testing::Test {
 protected:
  Folder At(const std::string& id, const std::string& ns = "ns") const { return {root_, ns, id}; }

  Contents Save(const Folder& folder, const Sample& sample, const std::string& key = "") {
    return Must(
        layer_store_.Save(folder, sample.state, sample.fds, {}, key, [](uint64_t, uint64_t) {}));
  }

  // As after a restart.
  Result<Loaded> Load(const Folder& folder, const Blob& digest, const std::string& key = "") const {
    LayerStore store(work_.path());
    return store.Load(folder, TRY(store.Verify(folder, digest)), key);
  }

  // With digests that are right for the changed configuration.
  Blob Tamper(const Folder& folder, Contents contents,
              const std::function<void(stored::Config&)>& change) const {
    change(contents.config);
    contents.manifest.config = Must(folder.AddText(contents.config.SerializeAsString()));
    return Must(folder.AddText(FormatManifest(contents.manifest)));
  }

  const TemporaryDirectory work_ = Must(TemporaryDirectory::Create());
  const std::string root_ = work_.path() + "/saved";
  LayerStore layer_store_{work_.path()};
};

TEST_F(Saved, ComesBackSealedAndIsOwnerOnly) {
  const std::string noise = Noise(700'000);
  const Loaded loaded = Must(Load(At("a"), Save(At("a"), Sample({"first", noise})).digest));
  EXPECT_EQ(TextOf(loaded, 0, 6), std::string("first\0", 6));
  EXPECT_EQ(TextOf(loaded, 1, noise.size()), noise);
  EXPECT_EQ(loaded.state.machine().clock_ns(), 42);
  EXPECT_TRUE(IsSealed(*loaded.layers[0]));
  EXPECT_EQ(UsageOf(*loaded.layers[0]).bytes, kPageBytes);
  for (const auto& entry : fs::recursive_directory_iterator(root_)) {
    EXPECT_EQ(entry.status().permissions() & ~fs::perms::owner_all, fs::perms::none) << entry;
  }
}

TEST_F(Saved, SharesLayersWithinANamespaceAndCollectsThem) {
  const std::string noise = Noise(500'000);
  for (const std::string& key : {std::string(), kKey}) {
    Save(At("a"), Sample({noise}), key);
    const Contents second = Save(At("b"), Sample({noise, "change"}), key);
    EXPECT_LT(At("b").UnsharedBytes(second.manifest), 2000);
    const Contents elsewhere = Save(At("c", "other"), Sample({noise}), key);
    EXPECT_GT(At("c", "other").UnsharedBytes(elsewhere.manifest), noise.size());

    At("a").Remove();
    EXPECT_EQ(TextOf(Must(Load(At("b"), second.digest, key)), 0, noise.size()), noise);
    At("b").Remove();
    At("c", "other").Remove();
    EXPECT_TRUE(fs::is_empty(root_));
  }
}

TEST_F(Saved, IsUnreadableWithoutItsKey) {
  // Noise doesn't compress, so without encryption it would stand in the file as it is.
  const std::string secret = Noise(4096);
  for (const std::string& key : {std::string(), kKey}) {
    const Contents contents = Save(At("a"), Sample({secret}), key);
    const std::string blob = Must(ReadFile(At("a").PathOf(contents.manifest.layers[1].digest)));
    EXPECT_EQ(blob.find(secret.substr(100, 32)) == std::string::npos, !key.empty());
    EXPECT_EQ(contents.config.key_id(), KeyId(key));
    EXPECT_EQ(Load(At("a"), contents.digest, std::string(kKeyBytes, 'x')).error().code, kCorrupt);
  }
}

TEST_F(Saved, FindsDamageAndKeepsItFromLaterSnapshots) {
  const Sample sample({Noise(10'000)});
  const auto flip = [](std::string& bytes) { bytes[bytes.size() / 2] ^= 1; };
  const auto truncate = [](std::string& bytes) { bytes.pop_back(); };
  for (const auto damage : {+flip, +truncate}) {
    const Contents contents = Save(At("a"), sample);
    const std::string path = At("a").PathOf(contents.manifest.layers[1].digest);
    std::string bytes = Must(ReadFile(path));
    damage(bytes);
    Must(WriteFile(path, bytes));
    const Result<Loaded> loaded = Load(At("a"), contents.digest);
    EXPECT_EQ(loaded.error().code, kCorrupt);
    EXPECT_THAT(ErrorOf(loaded), HasSubstr(contents.manifest.layers[1].digest));
    Must(Load(At("b"), Save(At("b"), sample).digest));
    At("a").Remove();
    At("b").Remove();
  }
}

TEST_F(Saved, RefusesAFutureVersionAndLies) {
  const Contents contents = Save(At("a"), Sample({"text"}));
  const auto load = [&](const std::function<void(stored::Config&)>& change) {
    return Load(At("a"), Tamper(At("a"), contents, change));
  };
  const auto future = load([](auto& config) { config.set_format_version(kFormatVersion + 1); });
  EXPECT_EQ(future.error().code, kIncompatible);
  EXPECT_THAT(ErrorOf(future), HasSubstr("upgrade Ramet"));

  const std::vector<std::function<void(stored::Config&)>> lies = {
      [](auto& config) { config.mutable_layers(0)->set_data_bytes(0); },
      [](auto& config) { config.mutable_layers(0)->set_data_bytes(2 * kPageBytes); },
      [](auto& config) { config.mutable_layers(0)->set_file_bytes(kPageBytes); },
      [](auto& config) { config.add_layers(); },
      [](auto& config) { config.mutable_maps()->add_layers()->set_fd(1); },
      [](auto& config) { config.mutable_maps()->mutable_memory()->set_layers(0, 7); },
      [](auto& config) { config.mutable_maps()->mutable_memory()->set_starts(0, kSize); },
      [](auto& config) { config.mutable_maps()->mutable_patch()->add_starts(0); },
      [](auto& config) {
        config.mutable_maps()->mutable_patch()->add_starts(kSize);
        config.mutable_maps()->mutable_patch()->add_lengths(kPageBytes);
      },
      [](auto& config) {
        config.mutable_maps()->mutable_patch()->add_starts(0);
        config.mutable_maps()->mutable_patch()->add_lengths(kSize);
      },
      [](auto& config) { config.mutable_maps()->add_disks()->set_base(9); },
      [](auto& config) { config.set_key_id("../key"); },
  };
  for (size_t i = 0; i < lies.size(); ++i) EXPECT_EQ(load(lies[i]).error().code, kCorrupt) << i;
}

TEST(Pages, RefuseRunsThatOverlapOrLeaveTheFile) {
  const auto decode = [](const std::vector<std::array<uint64_t, 2>>& runs) {
    stored::Layer sizes;
    sizes.set_file_bytes(4 * kPageBytes);
    sizes.set_data_bytes(2 * kPageBytes);
    const auto stream = [&](const Sink& sink) -> Result<> {
      for (const auto& run : runs) {
        TRY(sink({reinterpret_cast<const char*>(run.data()), sizeof run}));
        TRY(sink(std::string(std::min(run[1], 2 * kPageBytes), 'x')));
      }
      return {};
    };
    return static_cast<bool>(DecodePages(stream, sizes, Must(MakeMemfd("test", kSize))));
  };
  EXPECT_TRUE(decode({{0, 4096}, {12288, 4096}}));
  EXPECT_FALSE(decode({{4096, 4096}, {4096, 4096}}));
  EXPECT_FALSE(decode({{12288, 8192}}));
  EXPECT_FALSE(decode({{1, 8192}}));
  EXPECT_FALSE(decode({{4096, ~uint64_t{4095}}}));
  EXPECT_FALSE(decode({{0, 4096}}));
}

TEST(Manifest, NamesOnlyDigests) {
  const Blob good{"sha256:" + std::string(64, 'a'), 1};
  EXPECT_EQ(Must(ParseManifest(FormatManifest({good, {good}}))).TotalBytes(), 2);
  EXPECT_FALSE(ParseManifest(FormatManifest({good, {{"sha256:../../etc/passwd", 1}}})));
  EXPECT_FALSE(ParseManifest(FormatManifest({good, {{good.digest, uint64_t{1} << 60}}})));
  EXPECT_FALSE(ParseManifest(FormatManifest({good, std::vector(257, good)})));
  EXPECT_FALSE(ParseManifest(std::string(100'000, '[')));
  EXPECT_THAT(ErrorOf(ParseManifest(R"({"config": {"mediaType": "image"}})")),
              HasSubstr("source.image"));
}

// These folders were written by the format's own version, and never change.
TEST_F(Saved, OpensTheFixtureOfEachVersion) {
  for (uint32_t version = 1; version <= kFormatVersion; ++version) {
    for (const auto& [id, key] : {std::pair("plain", std::string()), {"encrypted", kKey}}) {
      const Folder folder(FIXTURES, Cat("v", version), id);
      const Blob digest = Must(ParseIndex(Must(ReadFile(folder.path() + "/index.json"))));
      EXPECT_EQ(Must(folder.Read(digest)).config.format_version(), version);
      const Loaded loaded = Must(Load(folder, digest, key));
      EXPECT_EQ(TextOf(loaded, 0, 5), "first");
      EXPECT_EQ(TextOf(loaded, 1, 6), "second");
      EXPECT_EQ(loaded.state.memory().starts(1), kMiB);
      EXPECT_EQ(loaded.state.machine().clock_ns(), 42);
      if (version < 2) continue;
      std::vector<Fd> fds;
      for (const auto& layer : loaded.layers) fds.push_back(Must(Duplicate(layer->get())));
      const auto reader = Must(LayerReader::Create(loaded.state, fds));
      std::string memory(kSize, '\0');
      Must(Apply(Must(reader.Read(loaded.state.patch(), kSize)), memory));
      EXPECT_EQ(memory.substr(3 * kPageBytes, 5), "patch");
    }
  }
}

}  // namespace
}  // namespace ramet::store
