#include "shim/store/images/conversion.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <set>
#include <sstream>

#include "lib/base/file.h"
#include "lib/base/sha256.h"
#include "shim/store/saved/folder.h"
#include "shim/store/saved/pages.h"

namespace ramet::store {
namespace {

constexpr const char* kConfigFile = "/config.json";
constexpr const char* kChainFile = "/layers";
// All that release 0.1.0 has beside the configuration.
constexpr const char* kWholeDiskFile = "/disk.ext4";
// For the manifest, the configuration and skopeo's own files.
constexpr TreeSize kLayoutExtras{.bytes = 64 * kMiB, .files = 1024};

uint64_t ArchiveBytes(std::span<const Step> steps) {
  uint64_t bytes = 0;
  for (const Step& step : steps) {
    for (const auto& archive : step.archives) bytes += archive.bytes;
  }
  return bytes;
}

void Report(const Conversion& conversion, const char* doing, uint64_t done, uint64_t total) {
  if (!conversion.progress) return;
  conversion.progress(Cat(doing, ", ", std::min(done, total) / kMiB, " of ", total / kMiB, " MiB"));
}

std::string Downloaded(const Conversion& conversion, const std::string& digest) {
  return Cat(conversion.work, "/layout/", BlobName(digest));
}

// Gets the archives of the steps from `first` on, and returns the configuration. Layers are shared
// by their digests, so this doesn't rely on the jailed client to have checked those.
Result<std::string> Download(const Conversion& conversion, size_t first) {
  const Recipe& recipe = conversion.recipe;
  const auto steps = std::span(recipe.steps);
  std::set<std::pair<std::string, uint64_t>> wanted;
  for (const Step& step : steps.subspan(first)) {
    for (const auto& [digest, bytes] : step.archives) wanted.emplace(digest, bytes);
  }
  TRY(MakeDirectories(Downloaded(conversion, "")));
  for (const Step& step : steps.first(first)) {
    for (const auto& [digest, bytes] : step.archives) {
      if (!wanted.contains({digest, bytes})) TRY(WriteFile(Downloaded(conversion, digest), ""));
    }
  }
  const uint64_t total = ArchiveBytes(steps.subspan(first));
  TRY(conversion.registry.Download(
      recipe.digest, conversion.work + "/layout",
      {total + kLayoutExtras.bytes, kLayoutExtras.files},
      [&](TreeSize size) { Report(conversion, "downloading", size.bytes, total); }));
  for (const auto& [digest, bytes] : wanted) {
    const Result<> verified = VerifyBlob(Downloaded(conversion, digest), {digest, bytes});
    if (!verified && verified.error().code == kCorrupt) return Fail(verified.error().message);
    TRY(verified);
  }
  std::string config = TRY(ReadFile(Downloaded(conversion, recipe.config)));
  if (DigestOf(config) != recipe.config) return Fail("its configuration doesn't match its digest");
  TRY(ParseImageConfig(config));
  return config;
}

// Checks what the unpacker has left in `output`, and makes a layer of it in `path`.
Result<> FinishLayer(const Conversion& conversion, const std::string& output,
                     const std::string& path, std::vector<ImageLayer> chain) {
  ImageLayer layer{.path = path};
  *layer.description.mutable_changes() = TRY(ReadImageLayer(output)).description.changes();
  TRY(MakeDirectories(path));
  const std::string file = path + kLayerDiskFile;
  if (rename((output + kLayerDiskFile).c_str(), file.c_str()) < 0 ||
      chmod(file.c_str(), 0644) < 0) {
    return Errno("make ", file);
  }
  const Fd disk = TRY(Open(file, O_RDONLY));
  // Only its tables can make it larger than its files.
  if (std::cmp_greater(lseek(disk.get(), 0, SEEK_END), 2 * kMaxImageSize.bytes)) {
    return Fail("it is larger than ", kMaxImageSize.bytes >> 20, " MiB");
  }
  const auto progress = [&, done = uint64_t{0},
                         total = UsageOf(disk).bytes](uint64_t bytes) mutable {
    Report(conversion, "compressing a layer", done += bytes, total);
  };
  const auto encode = [&](const Sink& sink) -> Result<> {
    *layer.description.mutable_sizes() = TRY(EncodePages(disk, sink, progress));
    return {};
  };
  const Fd blob_file = TRY(Open(path + kLayerBlobFile, O_WRONLY | O_CREAT | O_EXCL));
  const Blob blob = TRY(WriteBlob(blob_file, "", encode, conversion.options.keep_free_bytes));
  layer.description.set_blob_digest(blob.digest);
  layer.description.set_blob_bytes(blob.size);
  chain.push_back(layer);
  TRY(StackImageLayers(chain));
  TRY(WriteFile(path + kLayerDescriptionFile, layer.description.SerializeAsString(), 0644));
  for (const char* name : {kLayerDiskFile, kLayerBlobFile, kLayerDescriptionFile, ""}) {
    TRY(Sync(path + name));
  }
  return {};
}

// That of the step after `chain`. The unpacker sees only the archives and layers that go into it,
// so that nothing else in an image can affect a layer that other images share.
Result<std::string> MakeLayerOn(const Conversion& conversion, const std::vector<ImageLayer>& chain,
                                const std::function<void(uint64_t bytes)>& progress) {
  const TemporaryDirectory output = TRY(TemporaryDirectory::Create(conversion.work));
  Job job{.argv = {conversion.options.unpacker, output.path()},
          .writable = {output.path()},
          .read_only = {conversion.options.unpacker},
          .heard = [&](size_t mebibytes) { progress(mebibytes * kMiB); }};
  const auto give = [&](const std::string& path) {
    job.argv.push_back(path);
    job.read_only.push_back(path);
  };
  for (const ImageLayer& layer : chain) give(layer.path);
  job.argv.emplace_back("--");
  for (const auto& archive : conversion.recipe.steps[chain.size()].archives) {
    give(Downloaded(conversion, archive.digest));
  }
  TRY(RunFilling(conversion.options, job, {2 * kMaxImageSize.bytes, kLayoutExtras.files}));
  std::string path = Cat(conversion.work, "/layer-", chain.size());
  TRY(FinishLayer(conversion, output.path(), path, chain));
  return path;
}

}  // namespace

Result<Resolution> ResolveImage(const Registry& registry) {
  const std::string manifest = TRY(registry.Manifest(registry.reference().digest));
  std::string digest = TRY(SelectImage(manifest));
  return Resolution{std::move(digest), DigestOf(manifest), manifest};
}

Result<Recipe> ReadRecipe(const Registry& registry, const Resolution& resolution) {
  const ImageManifest manifest = TRY(ParseImageManifest(
      resolution.digest == resolution.named_digest ? resolution.named_manifest
                                                   : TRY(registry.Manifest(resolution.digest))));
  Recipe recipe{resolution.digest, manifest.config};
  std::string name = Sha256("");
  for (const ImageManifest::Layer& archive : manifest.layers) {
    if (recipe.steps.size() < kMaxImageLayers) recipe.steps.emplace_back();
    recipe.steps.back().archives.push_back(archive);
    recipe.steps.back().name = name = Sha256(name + archive.digest);
  }
  if (recipe.steps.empty()) recipe.steps.push_back({.name = name});
  return recipe;
}

std::string LayerKey(const Step& step, std::span<const ImageLayer> below) {
  std::string text = step.name;
  for (const ImageLayer& layer : below) text += layer.blob().digest;
  return Sha256(text);
}

Result<std::string> ConvertImage(const Conversion& conversion, std::vector<ImageLayer> chain,
                                 Shelf& shelf) {
  const std::string config = TRY(Download(conversion, chain.size()));
  const auto left = std::span(conversion.recipe.steps).subspan(chain.size());
  for (size_t i = 0; i < left.size(); ++i) {
    const auto progress = [&, done = ArchiveBytes(left.first(i)),
                           total = ArchiveBytes(left)](uint64_t bytes) {
      Report(conversion, "unpacking", done + bytes, total);
    };
    const auto make = [&] { return MakeLayerOn(conversion, chain, progress); };
    chain.push_back(TRY(shelf.Obtain(LayerKey(left[i], chain), make)));
  }

  std::string converted = conversion.work + "/converted", keys;
  for (const ImageLayer& layer : chain) keys += layer.key + '\n';
  TRY(MakeDirectories(converted));
  TRY(WriteFile(converted + kConfigFile, config, 0644));
  TRY(WriteFile(converted + kChainFile, keys, 0644));
  for (const char* name : {kChainFile, kConfigFile, ""}) TRY(Sync(converted + name));
  return converted;
}

std::vector<std::string> LayerKeysOf(const std::string& directory) {
  const Result<std::string> text = ReadFile(directory + kChainFile, kPageBytes);
  std::istringstream lines(text ? *text : "");
  std::vector<std::string> keys;
  for (std::string key; lines >> key;) keys.push_back(key);
  return keys;
}

Result<Image> OpenImage(const ImageOptions& options, const std::string& directory,
                        const std::string& digest) {
  Image image = TRY(ParseImageConfig(TRY(ReadFile(directory + kConfigFile))));
  image.digest = digest;
  std::vector<ImageLayer> chain;
  for (const std::string& key : LayerKeysOf(directory)) {
    std::optional<ImageLayer> layer = FindImageLayer(options.LayerDirectories(), key);
    if (!layer) return Error{Cat("its layer ", Printable(key), " is missing"), ENOENT};
    chain.push_back(*std::move(layer));
  }
  image.disk = TRY(StackImageLayers(chain));
  if (chain.empty()) {
    image.disk.base = MakeLayer(TRY(Open(directory + kWholeDiskFile, O_RDONLY)));
    image.disk.bytes = lseek(image.disk.base->fd.get(), 0, SEEK_END);
  }
  return image;
}

}  // namespace ramet::store
