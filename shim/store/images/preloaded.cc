#include "shim/store/images/preloaded.h"

#include <unistd.h>

#include <filesystem>

#include "lib/base/file.h"
#include "shim/store/images/conversion.h"
#include "shim/store/images/providers.h"

namespace ramet::store {
namespace {

std::string PreloadedName(const std::string& digest) {
  return "/sha256-" + digest.substr(digest.find(':') + 1);
}

// Whoever comes first wins.
Result<> MoveIn(const std::string& from, const std::string& to) {
  if (rename(from.c_str(), to.c_str()) < 0 && errno != ENOTEMPTY) return Errno("make ", to);
  return {};
}

class PreloadedShelf final : public Shelf {
 public:
  explicit PreloadedShelf(std::string directory) : directory_(std::move(directory)) {}

  Result<ImageLayer> Obtain(const std::string& key,
                            const std::function<Result<std::string>()>& make) override {
    const std::string path = Cat(directory_, '/', key);
    if (!ReadImageLayer(path)) TRY(MoveIn(TRY(make()), path));
    return ReadImageLayer(path);
  }

 private:
  const std::string directory_;
};

Result<> Preload(const ImageOptions& options, const std::string& reference,
                 const PullProgress& progress) {
  Providers providers(options.providers, options.patience);
  const Registry registry = TRY(Registry::Open(options, reference, "", providers.AsSource()));
  const Resolution resolution = TRY(ResolveImage(registry));
  const std::string& root = options.preloaded_directory;
  const std::string path = root + kImagesFolder + PreloadedName(resolution.digest);
  if (access(path.c_str(), F_OK) == 0) return {};
  const Recipe recipe = TRY(ReadRecipe(registry, resolution));
  for (const char* folder : {kImagesFolder, kLayersFolder}) TRY(MakeDirectories(root + folder));
  std::vector<ImageLayer> chain;
  for (const Step& step : recipe.steps) {
    std::optional<ImageLayer> layer = FindImageLayer({root + kLayersFolder}, LayerKey(step, chain));
    if (!layer) break;
    chain.push_back(*std::move(layer));
  }
  // On one file system, so that each part appears whole or not at all.
  const TemporaryDirectory work = TRY(TemporaryDirectory::Create(root));
  PreloadedShelf shelf(root + kLayersFolder);
  const Conversion conversion{options, registry, recipe, work.path(), progress};
  return MoveIn(TRY(ConvertImage(conversion, std::move(chain), shelf)), path);
}

}  // namespace

std::optional<std::string> FindPreloaded(const ImageOptions& options, const std::string& digest) {
  if (options.preloaded_directory.empty()) return std::nullopt;
  // Release 0.1.0 has them at the top.
  for (const char* folder : {kImagesFolder, ""}) {
    std::string path = options.preloaded_directory + folder + PreloadedName(digest);
    if (access(path.c_str(), F_OK) == 0) return path;
  }
  return std::nullopt;
}

Result<> PreloadImage(ImageOptions options, const std::string& reference,
                      const PullProgress& progress) {
  options.preloaded_directory = std::filesystem::absolute(options.preloaded_directory);
  return Preload(options, reference, progress).In("image ", Printable(reference));
}

}  // namespace ramet::store
