#include "shim/store/logins.h"

#include <fnmatch.h>
#include <openssl/evp.h>

#include <nlohmann/json.hpp>
#include <set>

#include "lib/base/json_limits.h"
#include "lib/base/text.h"

namespace ramet::store {
namespace {

constexpr std::string_view kDockerHub = "docker.io";
constexpr size_t kMaxDockerConfigMebibytes = 4;

struct Location {
  std::string_view host;
  std::string_view port;
  // Empty, or begins with a slash.
  std::string_view path;
};

Location Locate(std::string_view text) {
  for (const std::string_view scheme : {"https://", "http://"}) {
    if (text.starts_with(scheme)) text.remove_prefix(scheme.size());
  }
  Location at{.host = text.substr(0, text.find('/'))};
  at.path = text.substr(at.host.size());
  if (const size_t colon = at.host.rfind(':'); colon != text.npos && !at.host.ends_with(']')) {
    at.port = at.host.substr(colon);
    at.host.remove_suffix(at.port.size());
  }
  if (at.host == "index.docker.io" || at.host == "registry-1.docker.io") at.host = kDockerHub;
  return at;
}

// `docker login` writes the API's own path after the host.
Location LocatePattern(std::string_view pattern) {
  Location at = Locate(pattern);
  const std::string path = Cat(at.path, '/');
  if (path.starts_with("/v1/") || path.starts_with("/v2/")) at.path.remove_prefix(3);
  if (at.path == "/") at.path = {};
  return at;
}

std::string FieldOf(const nlohmann::json& entry, const char* key) {
  const auto found = entry.find(key);
  return found != entry.end() && found->is_string() ? found->get<std::string>() : "";
}

void AddLogins(const nlohmann::json& auths, std::vector<Login>& logins) {
  for (const auto& [pattern, entry] : auths.items()) {
    Login login = MakeLogin(pattern, FieldOf(entry, "username"), FieldOf(entry, "password"));
    if (std::string auth = FieldOf(entry, "auth"); !auth.empty()) {
      // The kubelet takes it with line breaks, as base64(1) writes it, and without padding.
      std::erase_if(auth, [](char c) { return c == '\r' || c == '\n'; });
      login.auth = auth.append((4 - auth.size() % 4) % 4, '=');
    }
    login.identity_token = FieldOf(entry, "identitytoken");
    if (!login.auth.empty() || !login.identity_token.empty()) logins.push_back(std::move(login));
  }
}

}  // namespace

std::string FullName(std::string_view repository) {
  const std::string_view first = repository.substr(0, repository.find('/'));
  const bool has_host =
      first != repository && (first == "localhost" || first.find_first_of(".:") != first.npos);
  const std::string named = has_host ? Cat(repository) : Cat(kDockerHub, '/', repository);
  const auto [host, port, path] = Locate(named);
  return Cat(host, port, host == kDockerHub && path.rfind('/') == 0 ? "/library" : "", path);
}

bool MatchesImage(std::string_view pattern, std::string_view name) {
  const Location wanted = LocatePattern(pattern), image = Locate(name);
  const auto label_matches = [](std::string_view glob, std::string_view label) {
    return glob == label || fnmatch(Cat(glob).c_str(), Cat(label).c_str(), 0) == 0;
  };
  return wanted.port == image.port && image.path.starts_with(wanted.path) &&
         std::ranges::equal(Split(wanted.host, '.'), Split(image.host, '.'), label_matches);
}

std::vector<Login> LoginsFor(std::vector<Login> logins, std::string_view name) {
  std::erase_if(logins, [&](const Login& login) { return !MatchesImage(login.pattern, name); });
  // Backwards, a longer path comes before its beginning, and a letter before a wildcard.
  std::ranges::stable_sort(logins, std::greater(), [](const Login& login) {
    const Location at = LocatePattern(login.pattern);
    return std::pair(at.host, at.path);
  });
  std::set<std::pair<std::string, std::string>> seen;
  std::erase_if(logins, [&](const Login& login) {
    return !seen.emplace(login.auth, login.identity_token).second;
  });
  return logins;
}

Login MakeLogin(std::string pattern, const std::string& user, const std::string& password) {
  if (user.empty() && password.empty()) return {std::move(pattern)};
  const std::string both = Cat(user, ':', password);
  const std::vector<unsigned char> bytes(both.begin(), both.end());
  std::vector<unsigned char> digits(bytes.size() * 4 / 3 + 8);
  const int count = EVP_EncodeBlock(digits.data(), bytes.data(), static_cast<int>(bytes.size()));
  return {std::move(pattern), {digits.begin(), digits.begin() + count}};
}

Result<std::vector<Login>> ParseLogins(const std::string& docker_config) {
  std::vector<Login> logins;
  if (docker_config.empty()) return logins;
  if (const Result<> bounded = CheckJsonLimits(docker_config, kMaxDockerConfigMebibytes); !bounded)
    return Fail("the pull secret ", bounded.error().message);
  nlohmann::json config = nlohmann::json::parse(docker_config, nullptr, false);
  if (!config.is_object()) return Fail("the pull secret is not a JSON object");
  if (!config["auths"].is_object()) return Fail("the pull secret has no \"auths\"");
  AddLogins(config["auths"], logins);
  for (const nlohmann::json& auths : config["moreAuths"]) AddLogins(auths, logins);
  return logins;
}

std::string FormatLogin(const Login& login, std::string_view name) {
  nlohmann::json auths = nlohmann::json::object();
  if (!login.auth.empty() || !login.identity_token.empty()) {
    // skopeo passes over an entry that has only a token.
    const std::string auth = login.auth.empty() ? MakeLogin("", "<token>", "").auth : login.auth;
    auths[Cat(name.substr(0, name.find('/')))] = {{"auth", auth},
                                                  {"identitytoken", login.identity_token}};
  }
  return nlohmann::json{{"auths", auths}}.dump(-1, ' ', false,
                                               nlohmann::json::error_handler_t::replace);
}

}  // namespace ramet::store
