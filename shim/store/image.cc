#include "shim/store/image.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "lib/base/file.h"
#include "shim/store/image_format.h"
#include "shim/store/image_tree.h"

namespace ramet::store {
namespace {

using std::chrono::minutes;

constexpr minutes kResolveTimeout{2};
constexpr minutes kPullTimeout{30};
constexpr minutes kFormatTimeout{5};

// A converted image is a directory of these two files.
constexpr const char* kDiskFile = "/disk.ext4";
constexpr const char* kConfigFile = "/config.json";

// Talks to the registry of one image, from a private directory that holds the credentials.
class Puller {
 public:
  static Result<Puller> Create(const ImageOptions& options, const std::string& reference,
                               const std::string& auth) {
    Reference parsed = TRY(ParseReference(reference));
    TemporaryDirectory work = TRY(TemporaryDirectory::Create(options.scratch_directory));
    TRY(WriteFile(work.path() + "/auth.json", TRY(MakeAuthFile(auth))));
    const bool insecure = std::ranges::any_of(options.insecure_registries, [&](const auto& host) {
      return parsed.repository.starts_with(host + '/');
    });
    return Puller(std::move(parsed), std::move(work), insecure);
  }

  Result<std::string> Resolve() const { return SelectImage(TRY(Manifest(reference_.digest))); }

  // Returns the converted image's directory, which lasts as long as this object.
  Result<std::string> Convert(const std::string& digest) const {
    const Deadline deadline = After(kPullTimeout);
    const std::string& work = work_.path();
    TRY(CheckManifest(TRY(Manifest(digest))));

    // The copy is always in OCI's format and gzip, which is what umoci reads.
    const std::string layout = work + "/layout";
    TRY(RunFilling(Skopeo({"copy", "--quiet", "--remove-signatures", "--retry-times=2",
                           Cat("--src-tls-verify=", insecure_ ? "false" : "true"),
                           "--dest-compress-format=gzip", Source(digest), "oci:" + layout + ":i"}),
                   work, kMaxImageSize, deadline));
    const std::string config = TRY(ConfigIn(layout));
    TRY(ParseImageConfig(config));

    const std::string unpacked = work + "/unpacked";
    TRY(MakeDirectories(unpacked));
    TRY(RunFilling({.argv = {"umoci", "--log=error", "raw", "unpack", "--image", layout + ":i",
                             unpacked + "/root"}},
                   unpacked, kMaxImageSize, deadline));

    std::string converted = work + "/converted";
    TRY(MakeDirectories(converted));
    TRY(MakeExt4Of(unpacked + "/root", converted + kDiskFile, deadline));
    TRY(WriteFile(converted + kConfigFile, config, 0644));
    return converted;
  }

 private:
  Puller(Reference reference, TemporaryDirectory work, bool insecure)
      : reference_(std::move(reference)), work_(std::move(work)), insecure_(insecure) {}

  // The image with `digest`, or without one the image that the tag names.
  std::string Source(const std::string& digest) const {
    if (!digest.empty()) return Cat("docker://", reference_.repository, '@', digest);
    return Cat("docker://", reference_.repository, reference_.tag.empty() ? "" : ":",
               reference_.tag);
  }

  // The environment keeps the node's own logins out, and skopeo's cache in the private directory.
  Command Skopeo(const std::vector<std::string>& arguments) const {
    const std::string& work = work_.path();
    Command command{.argv = {"skopeo", "--insecure-policy", "--tmpdir", work},
                    .env = {"REGISTRY_AUTH_FILE=" + work + "/auth.json", "HOME=" + work,
                            "DOCKER_CONFIG=" + work, "XDG_CONFIG_HOME=" + work,
                            "XDG_DATA_HOME=" + work, "_CONTAINERS_ROOTLESS_UID=65534"}};
    command.argv.insert(command.argv.end(), arguments.begin(), arguments.end());
    return command;
  }

  Result<std::string> Manifest(const std::string& digest) const {
    std::string manifest =
        TRY(RunProgram(Skopeo({"inspect", "--raw",
                               Cat("--tls-verify=", insecure_ ? "false" : "true"), Source(digest)}),
                       After(kResolveTimeout)));
    if (!digest.empty() && DigestOf(manifest) != digest) {
      return Fail("the registry's manifest does not have the digest ", digest);
    }
    return manifest;
  }

  static Result<std::string> ConfigIn(const std::string& layout) {
    const auto blob = [&](const std::string& digest) {
      return ReadFile(Cat(layout, "/blobs/sha256/", digest.substr(digest.find(':') + 1)));
    };
    const std::string index = TRY(ReadFile(layout + "/index.json"));
    const std::string manifest = TRY(blob(TRY(SelectImage(index))));
    return blob(TRY(CheckManifest(manifest)));
  }

  Reference reference_;
  TemporaryDirectory work_;
  bool insecure_;
};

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
  const Puller puller = TRY(Puller::Create(options, reference, auth));
  return OpenConverted(TRY(puller.Convert(digest)), digest);
}

Result<> Preload(ImageOptions options, const std::string& reference) {
  // On one file system, so that the image appears whole or not at all.
  options.scratch_directory = options.preloaded_directory;
  TRY(MakeDirectories(options.preloaded_directory));
  const Puller puller = TRY(Puller::Create(options, reference, ""));
  const std::string digest = TRY(puller.Resolve());
  if (IsPreloaded(options, digest)) return {};
  const std::string converted = TRY(puller.Convert(digest));
  if (rename(converted.c_str(), PreloadedPath(options, digest).c_str()) < 0 && errno != ENOTEMPTY) {
    return Errno("move it into ", options.preloaded_directory);
  }
  return {};
}

std::string Named(const std::string& reference) { return "image " + Printable(reference); }

}  // namespace

Result<std::string> ResolveImage(const ImageOptions& options, const std::string& reference,
                                 const std::string& auth) {
  const Puller puller = TRY(Puller::Create(options, reference, auth).In(Named(reference)));
  return puller.Resolve().In(Named(reference));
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
