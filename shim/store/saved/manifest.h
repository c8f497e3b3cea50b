// The two texts that describe a saved snapshot: an OCI manifest, and our configuration. Both are
// untrusted.
#pragma once

#include "proto/stored.pb.h"
#include "shim/store/saved/blob.h"

namespace ramet::store {

inline constexpr uint32_t kFormatVersion = 2;
inline constexpr size_t kMaxManifestBytes = size_t{1} << 20;
inline constexpr size_t kMaxConfigBytes = size_t{64} << 20;

struct Manifest {
  Blob config;
  std::vector<Blob> layers;

  // The configuration, then each distinct layer.
  std::vector<Blob> Blobs() const;
  uint64_t TotalBytes() const;
};

std::string FormatManifest(const Manifest& manifest);
Result<Manifest> ParseManifest(const std::string& text);

// Checks the format's version, and then that the layers agree with the manifest and the maps.
Result<stored::Config> ParseConfig(const std::string& bytes, const Manifest& manifest);

// The files that make a directory or an archive an OCI layout, with one manifest in it.
inline constexpr const char* kLayoutMarker = R"({"imageLayoutVersion":"1.0.0"})";
std::string FormatIndex(const Blob& manifest);
Result<Blob> ParseIndex(const std::string& text);
// "blobs/sha256/...". `digest` has been checked.
std::string BlobName(const std::string& digest);

}  // namespace ramet::store
