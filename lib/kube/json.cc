#include "lib/kube/json.h"

#include <nlohmann/json.hpp>

#include "lib/http/base64.h"

namespace ramet::kube {

Result<Json> ParseJson(std::string_view text) {
  Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded()) return Error{"not valid JSON", EBADMSG};
  return json;
}

std::string Serialize(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

bool IsUtf8(const std::string& text) { return *ParseJson(Serialize(text)) == text; }

const Json& At(const Json& json, JsonPath path) {
  static const Json kNull;
  const Json* node = &json;
  for (const char* key : path) {
    const auto field = node->find(key);
    if (field == node->end()) return kNull;
    node = &*field;
  }
  return *node;
}

std::string StringAt(const Json& json, JsonPath path) {
  const Json& field = At(json, path);
  return field.is_string() ? field.get<std::string>() : "";
}

int64_t IntegerAt(const Json& json, JsonPath path, int64_t fallback) {
  const Json& field = At(json, path);
  return field.is_number_integer() ? field.get<int64_t>() : fallback;
}

bool BoolAt(const Json& json, JsonPath path) {
  const Json& field = At(json, path);
  return field.is_boolean() && field.get<bool>();
}

std::string SecretValue(const Json& secret, const char* key) {
  Result<std::string> value = http::DecodeBase64(StringAt(secret, {"data", key}));
  return value ? *std::move(value) : "";
}

}  // namespace ramet::kube
