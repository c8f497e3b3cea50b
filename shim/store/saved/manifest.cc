#include "shim/store/saved/manifest.h"

#include <nlohmann/json.hpp>
#include <set>

#include "lib/base/json_limits.h"
#include "shim/store/extent_map.h"
#include "shim/store/image_format.h"
#include "shim/store/layer_table.h"

namespace ramet::store {
namespace {

using Json = nlohmann::json;

constexpr const char* kManifestType = "application/vnd.oci.image.manifest.v1+json";
constexpr const char* kConfigType = "application/vnd.ramet.snapshot.config";
constexpr const char* kLayerType = "application/vnd.ramet.snapshot.layer";

constexpr size_t kMaxLayers = 256;
// A little over the largest disk, for data that doesn't compress.
constexpr uint64_t kMaxLayerBytes = (uint64_t{1} << 40) + (uint64_t{1} << 34);

Json Describe(const char* type, const Blob& blob) {
  return {{"mediaType", type}, {"digest", blob.digest}, {"size", blob.size}};
}

Result<Json> Parse(const std::string& text, const char* what) {
  if (const Result<> bounded = CheckJsonLimits(text, kMaxManifestBytes >> 20); !bounded) {
    return Corrupt(what, " ", bounded.error().message);
  }
  Json json = Json::parse(text, nullptr, false);
  if (!json.is_object()) return Corrupt(what, " is not a JSON object");
  return json;
}

Result<Blob> BlobIn(Json descriptor, uint64_t limit) {
  if (!descriptor.is_object() || !descriptor["digest"].is_string() ||
      !IsDigest(descriptor["digest"].get<std::string>()) || descriptor.contains("urls")) {
    return Corrupt("the manifest names a part by something other than a SHA-256 digest");
  }
  if (!descriptor["size"].is_number_unsigned() || descriptor["size"] > limit) {
    return Corrupt("the manifest has a part whose size isn't from 0 to ", limit);
  }
  return Blob{descriptor["digest"], descriptor["size"]};
}

Result<> CheckLayers(const stored::Config& config) {
  const snapshot::Snapshot& maps = config.maps();
  const std::map<uint32_t, uint64_t> ends = EndsOfLayers(maps.memory());
  uint64_t memory_bytes = 0;
  for (uint32_t index = 0; const stored::Layer& layer : config.layers()) {
    const bool in_memory = ends.contains(index++);
    if (layer.file_bytes() > kMaxLayerBytes || layer.data_bytes() > layer.file_bytes() ||
        (in_memory && layer.file_bytes() < ends.at(index - 1))) {
      return Corrupt("layer ", index, " has a size that it can't have");
    }
    if (!layer.image_layer().empty() && !IsDigest("sha256:" + layer.image_layer())) {
      return Corrupt("layer ", index, " names an image's layer by a malformed key");
    }
    if (in_memory) memory_bytes += layer.data_bytes();
  }
  // Compaction keeps a real snapshot's layers under about three times the guest's memory.
  if (memory_bytes / 8 > maps.memory_bytes()) {
    return Corrupt("its layers would take over 8 times the guest's memory");
  }
  return {};
}

}  // namespace

std::vector<Blob> Manifest::Blobs() const {
  std::vector<Blob> blobs = {config};
  std::set<std::pair<std::string, uint64_t>> seen;
  for (const Blob& layer : layers) {
    if (seen.emplace(layer.digest, layer.size).second) blobs.push_back(layer);
  }
  return blobs;
}

uint64_t Manifest::TotalBytes() const {
  uint64_t bytes = 0;
  for (const Blob& blob : Blobs()) bytes += blob.size;
  return bytes;
}

std::string FormatManifest(const Manifest& manifest) {
  Json json{{"schemaVersion", 2},
            {"mediaType", kManifestType},
            {"config", Describe(kConfigType, manifest.config)}};
  for (const Blob& layer : manifest.layers) json["layers"].push_back(Describe(kLayerType, layer));
  return json.dump();
}

Result<Manifest> ParseManifest(const std::string& text) {
  Json json = TRY(Parse(text, "the manifest"));
  if (!json["config"].is_object() || json["config"]["mediaType"] != kConfigType) {
    return Error{"it is not a Ramet snapshot; for a container image, use source.image",
                 kIncompatible};
  }
  Manifest manifest{TRY(BlobIn(json["config"], kMaxConfigBytes))};
  const Json& layers = json["layers"];
  if (!layers.is_array() || layers.empty() || layers.size() > kMaxLayers) {
    return Corrupt("the manifest must list 1 to ", kMaxLayers, " layers");
  }
  for (const Json& layer : layers) manifest.layers.push_back(TRY(BlobIn(layer, kMaxLayerBytes)));
  return manifest;
}

Result<stored::Config> ParseConfig(const std::string& bytes, const Manifest& manifest) {
  stored::Config config;
  // A later version's configuration may not parse to its end, but it begins with its version
  // number.
  const bool parsed = config.ParseFromString(bytes);
  if (config.format_version() > kFormatVersion) {
    return Error{
        Cat("it has format version ", config.format_version(), ", and this Ramet reads up ",
            "to version ", kFormatVersion, "; upgrade Ramet"),
        kIncompatible};
  }
  if (!parsed || config.format_version() == 0) return Corrupt("its configuration is malformed");
  if (config.key_id().size() > 64 ||
      config.key_id().find_first_not_of("0123456789abcdef") != std::string::npos) {
    return Corrupt("its key's id is malformed");
  }
  if (config.layers_size() + size_t{1} != manifest.layers.size() ||
      !config.maps().layers().empty()) {
    return Corrupt("its configuration and its manifest list different layers");
  }
  TRY(CheckLayers(config));
  return config;
}

std::string FormatIndex(const Blob& manifest) {
  return Json{{"schemaVersion", 2}, {"manifests", Json::array({Describe(kManifestType, manifest)})}}
      .dump();
}

Result<Blob> ParseIndex(const std::string& text) {
  Json json = TRY(Parse(text, "index.json"));
  if (!json["manifests"].is_array() || json["manifests"].size() != 1) {
    return Corrupt("index.json must list one manifest");
  }
  return BlobIn(json["manifests"][0], kMaxManifestBytes);
}

std::string BlobName(const std::string& digest) {
  return "blobs/sha256/" + digest.substr(digest.find(':') + 1);
}

}  // namespace ramet::store
