// The kinds to and from JSON.

#include <algorithm>
#include <array>
#include <charconv>
#include <nlohmann/json.hpp>

#include "lib/base/sha256.h"
#include "operator/api/fields.h"

namespace ramet::op {
namespace {

using kube::Json;

constexpr std::array<std::string_view, 6> kPhases{"Pending",   "Starting",   "Running",
                                                  "Suspended", "Terminated", "Failed"};

// What is absent keeps its default.
template <typename T>
void Read(const Json& json, T& value) {
  if (json.is_null()) return;
  if constexpr (std::same_as<T, std::string>) {
    // A quantity can be a number.
    value = json.is_string() ? kube::StringAt(json, {}) : kube::Serialize(json);
  } else if constexpr (std::same_as<T, int64_t>) {
    value = kube::IntegerAt(json, {});
  } else if constexpr (std::same_as<T, bool>) {
    value = kube::BoolAt(json, {});
  } else if constexpr (std::same_as<T, Phase>) {
    const auto* found = std::ranges::find(kPhases, kube::StringAt(json, {}));
    if (found != kPhases.end()) value = static_cast<Phase>(found - kPhases.begin());
  } else if constexpr (std::same_as<T, Labels>) {
    for (const auto& [key, item] : json.items()) Read(item, value[key]);
  } else if constexpr (requires { value.has_value(); }) {
    Read(json, value.emplace());
  } else if constexpr (std::ranges::range<T>) {
    for (const Json& item : json) Read(item, value.emplace_back());
  } else {
    Fields(value, [&](const char* name, auto& member) { Read(kube::At(json, {name}), member); });
  }
}

// Members that are unset, empty or false are left out.
template <typename T>
Json Write(const T& value) {
  if constexpr (std::same_as<T, std::string> || std::same_as<T, Labels> || std::integral<T>) {
    return value;
  } else if constexpr (std::same_as<T, Phase>) {
    return kPhases.at(static_cast<size_t>(value));
  } else if constexpr (requires { value.has_value(); }) {
    return Write(*value);
  } else if constexpr (std::ranges::range<T>) {
    Json items = Json::array();
    for (const auto& item : value) items.push_back(Write(item));
    return items;
  } else {
    Json object = Json::object();
    Fields(value, [&]<typename Member>(const char* name, const Member& member) {
      constexpr bool kAlways = std::same_as<Member, int64_t> || std::same_as<Member, Phase>;
      if (kAlways || member != Member{}) object[name] = Write(member);
    });
    return object;
  }
}

}  // namespace

Sandbox::Sandbox(const Json& json) : Object(json) {
  Read(kube::At(json, {"spec"}), spec);
  Read(kube::At(json, {"status"}), status);
  if (const std::string_view label = Label(kIndexLabel); !label.empty()) {
    std::from_chars(label.begin(), label.end(), index.emplace(-1));
  }
  rollback = kube::StringAt(json, {"metadata", "annotations", kRollbackAnnotation});
  // No more than the status can hold.
  restart = kube::StringAt(json, {"metadata", "annotations", kRestartAnnotation}).substr(0, 256);
  const std::string network =
      kube::StringAt(json, {"metadata", "annotations", kGroupNetworkAnnotation});
  if (network.empty()) return;
  if (const auto parsed = kube::ParseJson(network)) Read(*parsed, group_network);
}

Branch::Branch(const Json& json) : Object(json) {
  Read(kube::At(json, {"spec"}), spec);
  Read(kube::At(json, {"status"}), status);
}

Pool::Pool(const Json& json) : Object(json) {
  const Json& given = kube::At(json, {"spec", "template"});
  Read(kube::At(json, {"spec", "replicas"}), replicas);
  Read(given, builder);
  Read(kube::At(given, {"image"}), builder.source.image);
  Read(kube::At(given, {"fromBuild"}), builder.source.from_build);
  Read(kube::At(given, {"init"}), builder.hooks);
  Read(kube::At(json, {"status"}), status);
}

Build::Build(const Json& json) : Object(json), template_name(name) {
  Read(kube::At(json, {"spec", "template"}), template_name);
  Read(kube::At(json, {"spec", "tags"}), tags);
  Read(kube::At(json, {"spec"}), recipe);
  Read(kube::At(json, {"status"}), status);
}

Json Encode(const Recipe& recipe) { return Write(recipe); }
Json Encode(const BuildStep& step) { return Write(step); }
Json Encode(const BuildStatus& status) { return Write(status); }
Json Encode(const PoolStatus& status) { return Write(status); }
Json Encode(const BranchSpec& spec) { return Write(spec); }
Json Encode(const BranchStatus& status) { return Write(status); }
Json Encode(const Spec& spec) { return Write(spec); }
Json Encode(const Status& status) { return Write(status); }
// With both lists even if they are empty, so that as a merge patch it replaces the old rules.
Json Encode(const Network& network) {
  return {{"egress", Write(network.egress)},
          {"deny", network.deny.empty() ? Json() : Write(network.deny)}};
}

std::string TemplateName(const Pool& pool, const std::string& built) {
  return Cat(pool.name, "-template-",
             Sha256(kube::Serialize(Encode(pool.builder)) + built).substr(0, 8));
}

Json OwnerReference(const kube::Object& owner, const char* kind) {
  return {{"apiVersion", kSandboxes.api_version},
          {"kind", kind},
          {"name", owner.name},
          {"uid", owner.uid},
          {"controller", true},
          {"blockOwnerDeletion", true}};
}

}  // namespace ramet::op
