#include "shim/store/image.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>

#include "lib/base/file.h"
#include "shim/store/confinement.h"
#include "shim/store/image_format.h"
#include "shim/store/image_tree.h"
#include "shim/store/registry.h"

namespace ramet::store {
namespace {

using std::chrono::minutes;

constexpr minutes kPullTimeout{30};
constexpr minutes kFormatTimeout{5};

// A converted image is a directory of these two files.
constexpr const char* kDiskFile = "/disk.ext4";
constexpr const char* kConfigFile = "/config.json";

Result<std::string> Resolve(const Registry& registry) {
  return SelectImage(TRY(registry.Manifest(registry.reference().digest)));
}

Result<std::string> ConfigIn(const std::string& layout) {
  const auto blob = [&](const std::string& digest) {
    return ReadFile(Cat(layout, "/blobs/sha256/", digest.substr(digest.find(':') + 1)));
  };
  const std::string index = TRY(ReadFile(layout + "/index.json"));
  const std::string manifest = TRY(blob(TRY(SelectImage(index))));
  return blob(TRY(CheckManifest(manifest)));
}

// Returns the converted image's directory, which lasts as long as `registry`.
Result<std::string> Convert(const Registry& registry, const std::string& digest) {
  const Deadline deadline = After(kPullTimeout);
  const std::string& work = registry.directory();
  TRY(CheckManifest(TRY(registry.Manifest(digest))));

  // The copy is always in OCI's format and gzip, which is what umoci reads.
  const std::string layout = work + "/layout";
  TRY(RunFilling(
      registry.Copy({"--dest-compress-format=gzip", registry.Name(digest), "oci:" + layout + ":i"}),
      work, kMaxImageSize, deadline));
  const std::string config = TRY(ConfigIn(layout));
  TRY(ParseImageConfig(config));

  const std::string unpacked = work + "/unpacked";
  TRY(MakeDirectories(unpacked));
  const std::string tree = unpacked + "/root";
  TRY(RunFilling(Confined({"umoci", "--log=error", "raw", "unpack", "--image", layout + ":i", tree},
                          {layout, unpacked}),
                 unpacked, kMaxImageSize, deadline));
  if (std::error_code error; !is_directory(std::filesystem::symlink_status(tree, error))) {
    return Fail("its root is not a directory");
  }

  std::string converted = work + "/converted";
  TRY(MakeDirectories(converted));
  TRY(MakeExt4Of(tree, converted + kDiskFile, deadline));
  TRY(WriteFile(converted + kConfigFile, config, 0644));
  return converted;
}

Result<Image> OpenConverted(const std::string& directory, const std::string& digest) {
  Image image = TRY(ParseImageConfig(TRY(ReadFile(directory + kConfigFile))));
  image.digest = digest;
  image.disk = TRY(Open(directory + kDiskFile, O_RDONLY));
  struct stat file {};
  if (fstat(image.disk.get(), &file) < 0) return Errno("read the size of its disk");
  image.disk_bytes = file.st_size;
  return image;
}

std::string PreloadedPath(const ImageOptions& options, const std::string& digest) {
  return Cat(options.preloaded_directory, "/sha256-", digest.substr(digest.find(':') + 1));
}

bool IsPreloaded(const ImageOptions& options, const std::string& digest) {
  return !options.preloaded_directory.empty() &&
         access(PreloadedPath(options, digest).c_str(), F_OK) == 0;
}

Result<Image> Fetch(const ImageOptions& options, const std::string& reference,
                    const std::string& digest, const std::string& auth) {
  if (!IsDigest(digest)) return Fail("bad digest ", Printable(digest, 80));
  if (IsPreloaded(options, digest)) return OpenConverted(PreloadedPath(options, digest), digest);
  const Registry registry = TRY(Registry::Open(options, reference, auth));
  return OpenConverted(TRY(Convert(registry, digest)), digest);
}

Result<> Preload(ImageOptions options, const std::string& reference) {
  // On one file system, so that the image appears whole or not at all.
  options.scratch_directory = options.preloaded_directory;
  TRY(MakeDirectories(options.preloaded_directory));
  const Registry registry = TRY(Registry::Open(options, reference, ""));
  const std::string digest = TRY(Resolve(registry));
  if (IsPreloaded(options, digest)) return {};
  const std::string converted = TRY(Convert(registry, digest));
  if (rename(converted.c_str(), PreloadedPath(options, digest).c_str()) < 0 && errno != ENOTEMPTY) {
    return Errno("move it into ", options.preloaded_directory);
  }
  return {};
}

std::string Named(const std::string& reference) { return "image " + Printable(reference); }

}  // namespace

Result<std::string> ResolveImage(const ImageOptions& options, const std::string& reference,
                                 const std::string& auth) {
  const Registry registry = TRY(Registry::Open(options, reference, auth).In(Named(reference)));
  return Resolve(registry).In(Named(reference));
}

Result<Image> FetchImage(const ImageOptions& options, const std::string& reference,
                         const std::string& digest, const std::string& auth) {
  return Fetch(options, reference, digest, auth).In(Named(reference));
}

Result<> PreloadImage(const ImageOptions& options, const std::string& reference) {
  return Preload(options, reference).In(Named(reference));
}

Result<Fd> MakeEmptyDisk(const std::string& scratch_directory, uint64_t bytes) {
  const TemporaryDirectory work = TRY(TemporaryDirectory::Create(scratch_directory));
  const std::string disk = work.path() + kDiskFile;
  TRY(MakeEmptyExt4(bytes, disk, After(kFormatTimeout)).In("make a disk of ", bytes, " bytes"));
  return Open(disk, O_RDONLY);
}

}  // namespace ramet::store
