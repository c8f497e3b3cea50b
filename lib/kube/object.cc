#include "lib/kube/object.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace ramet::kube {

std::string KeyOf(std::string_view ns, std::string_view name) {
  return ns.empty() ? std::string(name) : Cat(ns, '/', name);
}

std::pair<std::string, std::string> SplitKey(std::string_view key) {
  const size_t slash = key.find('/');
  if (slash == std::string_view::npos) return {"", std::string(key)};
  return {std::string(key.substr(0, slash)), std::string(key.substr(slash + 1))};
}

Object::Object(const Json& json) : text(Serialize(json)) {
  text.shrink_to_fit();
  const Json& metadata = At(json, {"metadata"});
  ns = StringAt(metadata, {"namespace"});
  name = StringAt(metadata, {"name"});
  uid = StringAt(metadata, {"uid"});
  resource_version = StringAt(metadata, {"resourceVersion"});
  generation = IntegerAt(metadata, {"generation"});
  if (const auto time = ParseTime(StringAt(metadata, {"creationTimestamp"}))) created = *time;
  deleting = At(metadata, {"deletionTimestamp"}).is_string();
  for (const Json& owner : At(metadata, {"ownerReferences"})) {
    if (!BoolAt(owner, {"controller"})) continue;
    owner_name = StringAt(owner, {"name"});
    owner_uid = StringAt(owner, {"uid"});
  }
  for (const auto& [label, value] : At(metadata, {"labels"}).items()) {
    labels.emplace_back(label, StringAt(value, {}));
  }
  for (const Json& item : At(metadata, {"finalizers"})) finalizers.push_back(StringAt(item, {}));
}

std::string_view Object::Label(std::string_view label) const {
  for (const auto& [candidate, value] : labels) {
    if (candidate == label) return value;
  }
  return {};
}

bool Object::HasFinalizer(std::string_view finalizer) const {
  return std::ranges::find(finalizers, finalizer) != finalizers.end();
}

Json Object::Parse() const { return *ParseJson(text); }

}  // namespace ramet::kube
