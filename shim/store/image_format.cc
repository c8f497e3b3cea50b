#include "shim/store/image_format.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "lib/base/json_limits.h"
#include "lib/base/sha256.h"
#include "shim/store/image_tree.h"

namespace ramet::store {
namespace {

using Json = nlohmann::json;

constexpr size_t kMaxReferenceBytes = 512;
constexpr size_t kMaxJsonMebibytes = 4;
constexpr size_t kMaxLayers = 256;

Result<Json> ParseObject(const std::string& text, std::string_view what) {
  if (const Result<> bounded = CheckJsonLimits(text, kMaxJsonMebibytes); !bounded) {
    return Fail(what, ' ', bounded.error().message);
  }
  Json json = Json::parse(text, nullptr, false);
  if (!json.is_object()) return Fail(what, " is not a JSON object");
  return json;
}

// Null if there is no such member.
const Json& Member(const Json& object, const char* key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

std::string Text(const Json& object, const char* key) {
  const Json& value = Member(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

Result<> AppendTexts(const Json& object, const char* key, std::vector<std::string>& texts) {
  for (const Json& value : Member(object, key)) {
    if (!value.is_string()) return Fail("its ", key, " is not a list of strings");
    texts.push_back(value.get<std::string>());
  }
  return {};
}

std::string Platform(const Json& object) {
  return Cat(Text(object, "os"), '/', Text(object, "architecture"));
}

Result<std::string> DigestIn(const Json& descriptor) {
  std::string digest = Text(descriptor, "digest");
  if (!IsDigest(digest)) return Fail("its manifest has a bad digest: ", Printable(digest, 80));
  if (!Member(descriptor, "urls").empty()) return Fail("part of it is outside the registry");
  return digest;
}

}  // namespace

Result<Reference> ParseReference(std::string_view text) {
  // The finer points of the grammar are skopeo's to check.
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("._-:/@[]").find(c) != std::string_view::npos;
  };
  const Error malformed = Fail("a reference looks like registry.example/team/name:tag");
  if (text.empty() || text.size() > kMaxReferenceBytes || text[0] == '-' || text[0] == '/' ||
      text.find("//") != std::string_view::npos || !std::ranges::all_of(text, allowed)) {
    return malformed;
  }
  Reference reference;
  if (const size_t at = text.find('@'); at != std::string_view::npos) {
    reference.digest = text.substr(at + 1);
    if (!IsDigest(reference.digest)) return Fail("a digest is sha256: and 64 hexadecimal digits");
    text = text.substr(0, at);
  }
  if (const size_t end = text.find_last_of(":/");
      end != std::string_view::npos && text[end] == ':') {
    reference.tag = text.substr(end + 1);
    if (reference.tag.empty()) return malformed;
    text = text.substr(0, end);
  }
  if (text.empty()) return malformed;
  reference.repository = text;
  return reference;
}

bool IsDigest(std::string_view text) {
  return text.size() == 71 && text.starts_with("sha256:") &&
         text.find_first_not_of("0123456789abcdef", 7) == std::string_view::npos;
}

std::string DigestOf(std::string_view bytes) { return "sha256:" + Sha256(bytes); }

Result<std::string> SelectImage(const std::string& manifest) {
  const Json json = TRY(ParseObject(manifest, "its manifest"));
  if (!json.contains("manifests")) {
    TRY(ParseImageManifest(manifest));
    return DigestOf(manifest);
  }
  std::string others;
  const Json* chosen = nullptr;
  for (const Json& entry : Member(json, "manifests")) {
    const Json& platform = Member(entry, "platform");
    // An entry that names no platform is for any. Higher variants need instructions that not every
    // node has.
    if ((platform.is_null() || Platform(platform) == "linux/amd64") &&
        (chosen == nullptr ||
         Text(platform, "variant") < Text(Member(*chosen, "platform"), "variant"))) {
      chosen = &entry;
    }
    others += Cat(' ', Platform(platform));
  }
  if (chosen == nullptr) return Fail("it is not for linux/amd64, only ", Printable(others, 200));
  return DigestIn(*chosen);
}

Result<ImageManifest> ParseImageManifest(const std::string& manifest) {
  const Json json = TRY(ParseObject(manifest, "its manifest"));
  const Json& layers = Member(json, "layers");
  if (Member(json, "schemaVersion") != 2 || !layers.is_array() || json.contains("manifests")) {
    return Fail("its manifest is not that of an OCI or Docker schema 2 image");
  }
  if (layers.size() > kMaxLayers) return Fail("it has more than ", kMaxLayers, " layers");
  ImageManifest parsed;
  double bytes = 0;
  for (const Json& layer : layers) {
    std::string digest = TRY(DigestIn(layer));
    const Json& size = Member(layer, "size");
    if (!size.is_number_unsigned()) return Fail("its manifest has a layer with no size");
    bytes += size.get<double>();
    parsed.layers.push_back({std::move(digest), size.get<uint64_t>()});
  }
  if (bytes > static_cast<double>(kMaxImageSize.bytes)) {
    return Fail("it is larger than ", kMaxImageSize.bytes >> 20, " MiB");
  }
  parsed.config = TRY(DigestIn(Member(json, "config")));
  return parsed;
}

Result<Image> ParseImageConfig(const std::string& config) {
  const Json json = TRY(ParseObject(config, "its configuration"));
  if (Platform(json) != "linux/amd64") {
    return Fail("it is not for linux/amd64, only ", Printable(Platform(json), 80));
  }
  const Json& process = Member(json, "config");
  Image image{.user = Text(process, "User"), .working_directory = Text(process, "WorkingDir")};
  TRY(AppendTexts(process, "Env", image.env));
  TRY(AppendTexts(process, "Entrypoint", image.command));
  TRY(AppendTexts(process, "Cmd", image.command));
  std::erase_if(image.env, [](const std::string& entry) {
    return entry.starts_with('=') || entry.find('=') == std::string::npos;
  });
  return image;
}

}  // namespace ramet::store
