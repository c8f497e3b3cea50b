// OCI images as ext4 disks.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "shim/store/disk.h"

namespace ramet::store {

struct Image {
  std::string digest;
  // An ext4 with no journal, little larger than its files, in pinned layers. The guest grows it.
  DiskState disk;
  std::string user;
  std::string working_directory;
  // "NAME=value".
  std::vector<std::string> env;
  // The entrypoint, then the cmd.
  std::vector<std::string> command;
};

// Says in a few words how far a pull has come: "downloading, 12 of 300 MiB".
using PullProgress = std::function<void(const std::string& text)>;
// Passes on one report every few seconds, and none of a pull that is quick.
PullProgress Paced(PullProgress progress);

// The kubelet's credential providers. Without `config` there are none.
struct ProviderOptions {
  // As its --image-credential-provider-config and --image-credential-provider-bin-dir.
  std::string config;
  std::string directory;
  // The node's root directory, in which those two are and the providers run.
  std::string root = "/";
};

struct ImageOptions {
  // For work in progress. Nothing stays in it.
  std::string scratch_directory;
  // For the images that have been pulled. It is on the same file system.
  std::string cache_directory;
  // Images converted ahead by PreloadImage, which are used in place of a pull. May be empty.
  std::string preloaded_directory;
  // The programs ramet-unpack and ramet-resolve.
  std::string unpacker;
  std::string resolver;
  // "host:port" of registries that speak plain HTTP.
  std::vector<std::string> insecure_registries;
  // "REGISTRY=MIRROR", in the order in which they are tried before that registry.
  std::vector<std::string> mirrors;
  // A PEM file of authorities that are trusted beside the public ones. May be empty.
  std::string registry_ca;
  ProviderOptions providers;
  // The programs that pull and unpack images have user IDs from here on.
  uint32_t first_uid = 1'900'008'192;
  // The parent of their cgroups. If it is empty they have none.
  std::string cgroup;
  // They stop when the disk has no more than this left.
  uint64_t keep_free_bytes = 0;
  // How long a registry can take to answer. A download may stand still for a few times this.
  std::chrono::milliseconds patience = std::chrono::minutes(1);

  // Where images' layers may be.
  std::vector<std::string> LayerDirectories() const;
};

// In the cache's directory, and in that of preloaded images.
inline constexpr const char* kImagesFolder = "/images";
inline constexpr const char* kLayersFolder = "/layers";

// A read-only, sparse, empty ext4 of `bytes`, with no name.
Result<Fd> MakeEmptyDisk(const std::string& scratch_directory, uint64_t bytes);

// The image with no files, which needs no registry. It has the name that Dockerfiles give it.
inline constexpr const char* kScratchImage = "scratch";
Result<Image> MakeScratchImage(const std::string& scratch_directory);

}  // namespace ramet::store
