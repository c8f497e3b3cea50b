#include "shim/store/image.h"

#include <fcntl.h>

#include "lib/base/file.h"
#include "shim/store/image_tree.h"

namespace ramet::store {
namespace {

constexpr std::chrono::minutes kFormatTimeout{5};
// Each report can cost a write to the API server for every sandbox that waits.
constexpr std::chrono::seconds kPullReportInterval{5};

}  // namespace

PullProgress Paced(PullProgress progress) {
  return [progress = std::move(progress),
          next = After(kPullReportInterval)](const std::string& text) mutable {
    if (Clock::now() < next) return;
    next = After(kPullReportInterval);
    progress(text);
  };
}

std::vector<std::string> ImageOptions::LayerDirectories() const {
  std::vector<std::string> directories;
  for (const std::string& root : {cache_directory, preloaded_directory}) {
    if (!root.empty()) directories.push_back(root + kLayersFolder);
  }
  return directories;
}

Result<Fd> MakeEmptyDisk(const std::string& scratch_directory, uint64_t bytes) {
  const TemporaryDirectory work = TRY(TemporaryDirectory::Create(scratch_directory));
  const std::string disk = work.path() + "/disk.ext4";
  TRY(MakeEmptyExt4(bytes, disk, After(kFormatTimeout)).In("make a disk of ", bytes, " bytes"));
  return Open(disk, O_RDONLY);
}

Result<Image> MakeScratchImage(const std::string& scratch_directory) {
  // Of no bytes.
  Image image{.digest = "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"};
  image.disk.bytes = kExt4GroupBlocks * kPageBytes;
  image.disk.base = MakeLayer(TRY(MakeEmptyDisk(scratch_directory, image.disk.bytes)));
  return image;
}

}  // namespace ramet::store
