#include "operator/api/secrets.h"

#include <nlohmann/json.hpp>

namespace ramet::op {

std::vector<SecretKey> GuestSecrets(const Spec& spec) {
  std::vector<SecretKey> keys;
  for (const Variable& variable : spec.env) {
    if (variable.from) keys.push_back(variable.from->secret);
  }
  for (const SecretFile& file : spec.secret_files) keys.push_back(file.secret);
  return keys;
}

std::vector<SecretKey> HeaderSecrets(const Spec& spec) {
  std::vector<SecretKey> keys;
  for (const Network network = spec.network.value_or(Network{});
       const Network::Rule& rule : network.egress) {
    for (const Network::Header& header : rule.headers) keys.push_back(header.secret);
  }
  return keys;
}

std::vector<SecretKey> RegistrySecrets(const std::vector<Named>& names) {
  std::vector<SecretKey> keys;
  for (const auto& [name] : names) keys.push_back({name, kDockerConfigKey});
  return keys;
}

bool HoldsSecrets(const Sandbox& sandbox) {
  return sandbox.status.holds_secrets || !GuestSecrets(sandbox.spec).empty();
}

Result<std::string> MergeRegistryAuth(const std::vector<Named>& names, const Secrets& secrets) {
  if (names.empty()) return std::string();
  kube::Json all{{"auths", kube::Json::object()}};
  for (const auto& [name] : names) {
    const auto config = kube::ParseJson(secrets.at(name).at(kDockerConfigKey));
    if (!config || !kube::At(*config, {"auths"}).is_object()) {
      return Fail(kDockerConfigKey, " of Secret ", name, " isn't JSON with an object \"auths\"",
                  config ? "" : ": " + config.error().message);
    }
    for (const auto& [registry, auth] : kube::At(*config, {"auths"}).items()) {
      if (!all["auths"].emplace(registry, auth).second) {
        all["moreAuths"].emplace_back()[registry] = auth;
      }
    }
  }
  std::string merged = kube::Serialize(all);
  if (merged.size() > size_t{1} << 20) return Fail("the pull secrets have over 1 MiB together");
  return merged;
}

std::optional<std::string> DockerConfigOf(const SecretData& data) {
  std::string text;
  if (data.contains(kDockerConfigKey)) {
    text = data.at(kDockerConfigKey);
  } else if (data.contains(".dockercfg")) {
    text = Cat(R"({"auths":)", data.at(".dockercfg"), '}');
  }
  const auto config = kube::ParseJson(text);
  if (!config || !kube::At(*config, {"auths"}).is_object()) return std::nullopt;
  return text;
}

}  // namespace ramet::op
