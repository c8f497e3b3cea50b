#include "shim/store/images/providers.h"

#include <sys/socket.h>
#include <yaml-cpp/yaml.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "lib/base/file.h"
#include "lib/base/log.h"
#include "lib/base/process.h"
#include "lib/kube/json.h"
#include "lib/kube/values.h"

namespace ramet::store {
namespace {

constexpr size_t kMaxKeptResponses = 1024;
// Far longer than any cloud's tokens last.
constexpr Clock::duration kLongestKeep = std::chrono::hours(24 * 30);

// Throws if the field has another type.
template <typename T>
T ValueOf(const YAML::Node& map, const char* key) {
  return map.IsMap() && map[key] && !map[key].IsNull() ? map[key].as<T>() : T();
}

Result<Provider> ReadProvider(const YAML::Node& entry) {
  Provider provider{.name = ValueOf<std::string>(entry, "name"),
                    .match_images = ValueOf<std::vector<std::string>>(entry, "matchImages"),
                    .api_version = ValueOf<std::string>(entry, "apiVersion"),
                    .args = ValueOf<std::vector<std::string>>(entry, "args")};
  if (provider.name.empty() || provider.name.find('/') != std::string::npos ||
      provider.match_images.empty() || provider.api_version.empty()) {
    return Fail("a provider needs a name with no slash, matchImages and an apiVersion");
  }
  for (const YAML::Node& variable : ValueOf<YAML::Node>(entry, "env")) {
    provider.env.push_back(
        Cat(ValueOf<std::string>(variable, "name"), '=', ValueOf<std::string>(variable, "value")));
  }
  provider.default_cache_duration =
      TRY(kube::ParseDuration(ValueOf<std::string>(entry, "defaultCacheDuration"))
              .In("defaultCacheDuration"));
  return provider;
}

// The file itself, or a directory's in the order of their names.
std::set<std::string> ConfigFiles(const std::string& path) {
  std::error_code error;
  std::set<std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(path, error)) {
    const std::string ending = entry.path().extension();
    if (ending == ".json" || ending == ".yaml" || ending == ".yml") files.insert(entry.path());
  }
  return error ? std::set{path} : files;
}

}  // namespace

Result<std::vector<Provider>> ParseProviders(const std::string& text) {
  std::vector<Provider> providers;
  try {
    const YAML::Node root = YAML::Load(text);
    if (ValueOf<std::string>(root, "kind") != "CredentialProviderConfig")
      return Fail("its kind is not CredentialProviderConfig");
    for (const YAML::Node& entry : ValueOf<std::vector<YAML::Node>>(root, "providers")) {
      if (ValueOf<bool>(ValueOf<YAML::Node>(entry, "tokenAttributes"), "requireServiceAccount"))
        continue;
      providers.push_back(TRY(ReadProvider(entry).In("line ", entry.Mark().line + 1)));
    }
  } catch (const YAML::Exception& error) {
    return Fail("line ", error.mark.line + 1, ": ", Printable(error.msg));
  }
  return providers;
}

Result<ProviderResponse> ParseProviderResponse(const std::string& text) {
  const kube::Json json = TRY(kube::ParseJson(text).In("its output"));
  if (kube::StringAt(json, {"kind"}) != "CredentialProviderResponse")
    return Fail("its output is not a CredentialProviderResponse");
  ProviderResponse response{.cache_key_type = kube::StringAt(json, {"cacheKeyType"})};
  if (const std::string duration = kube::StringAt(json, {"cacheDuration"}); !duration.empty()) {
    response.cache_duration = TRY(kube::ParseDuration(duration).In("cacheDuration"));
  }
  for (const auto& [pattern, entry] : kube::At(json, {"auth"}).items()) {
    response.logins.push_back(MakeLogin(pattern, kube::StringAt(entry, {"username"}),
                                        kube::StringAt(entry, {"password"})));
  }
  return response;
}

NodeLogins Providers::Find(const std::string& name) {
  if (options_.config.empty()) return {};
  const Result<std::vector<Provider>> providers =
      ReadConfig().In("the node's credential providers");
  if (!providers) return {.trouble = Error{providers.error().message, kRegistryTrouble}};
  NodeLogins found;
  for (const Provider& provider : *providers) {
    const auto matches = [&](const std::string& pattern) { return MatchesImage(pattern, name); };
    if (std::ranges::none_of(provider.match_images, matches)) continue;
    if (const Result<std::vector<Login>> logins = Ask(provider, name)) {
      found.logins.insert(found.logins.end(), logins->begin(), logins->end());
    } else {
      // What it has said is about the node's own identity, and not for a namespace to read.
      const std::string failed = Cat("the credential provider ", provider.name, " failed");
      LogWarning(failed, " for ", name, ": ", logins.error().message);
      found.trouble = Error{failed + ", as the husk's log explains", kRegistryTrouble};
    }
  }
  return found;
}

Result<std::vector<Provider>> Providers::ReadConfig() const {
  std::vector<Provider> all;
  for (const std::string& file : ConfigFiles(Cat(options_.root, '/', options_.config))) {
    const std::vector<Provider> providers = TRY(ParseProviders(TRY(ReadFile(file))).In(file));
    all.insert(all.end(), providers.begin(), providers.end());
  }
  return all;
}

Result<std::vector<Login>> Providers::Ask(const Provider& provider, const std::string& name) {
  const std::map<std::string, std::string> keys = {
      {"Image", name}, {"Registry", name.substr(0, name.find('/'))}, {"Global", ""}};
  std::unique_lock lock(mutex_);
  std::erase_if(kept_, [](const auto& entry) { return entry.second.expiry <= Clock::now(); });
  for (const auto& [type, key] : keys) {
    if (const auto kept = kept_.find({provider.name, key}); kept != kept_.end())
      return kept->second.logins;
  }
  lock.unlock();
  ProviderResponse response = TRY(Run(provider, name));
  const auto key = keys.find(response.cache_key_type);
  if (key == keys.end()) return Fail("its cacheKeyType is not Image, Registry or Global");
  const Clock::duration keep = response.cache_duration.value_or(provider.default_cache_duration);
  lock.lock();
  if (kept_.size() < kMaxKeptResponses) {
    kept_[{provider.name, key->second}] = {response.logins, After(std::min(keep, kLongestKeep))};
  }
  return std::move(response.logins);
}

Result<ProviderResponse> Providers::Run(const Provider& provider, const std::string& name) const {
  const kube::Json request{
      {"apiVersion", provider.api_version}, {"kind", "CredentialProviderRequest"}, {"image", name}};
  // A reference is short, so the request fits in the socket's buffer.
  const auto [ours, its] = TRY(SocketPair(SOCK_STREAM));
  TRY(WriteAll(ours.get(), kube::Serialize(request) + '\n'));
  shutdown(ours.get(), SHUT_WR);
  Command command{.argv = {"chroot", options_.root, Cat(options_.directory, '/', provider.name)},
                  .env = provider.env,
                  .fds = {its.get()}};
  command.argv.insert(command.argv.end(), provider.args.begin(), provider.args.end());
  return ParseProviderResponse(TRY(RunProgram(std::move(command), After(patience_))));
}

}  // namespace ramet::store
