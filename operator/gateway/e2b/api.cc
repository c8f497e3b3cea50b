#include "operator/gateway/e2b/api.h"

#include <nlohmann/json.hpp>

#include "lib/base/log.h"
#include "lib/base/sha256.h"
#include "operator/gateway/e2b/context.h"

namespace ramet::op::e2b {
namespace {

constexpr size_t kMinKeyBytes = 32;

// A file or an editor leaves these round it.
std::string Trimmed(std::string text) {
  constexpr std::string_view kSpace = " \t\r\n\xef\xbb\xbf";
  text.erase(0, text.find_first_not_of(kSpace));
  return text.erase(text.find_last_not_of(kSpace) + 1);
}

// "/v2/sandboxes/abc/fork" is "/sandboxes/*/fork", with the id "abc".
std::pair<std::string, std::string> SplitPath(std::string path) {
  if (path.starts_with("/v2/")) path.erase(0, 3);
  const size_t slash = path.find('/', 1);
  if (slash == std::string::npos) return {path, ""};
  const std::string id = path.substr(slash + 1, path.find('/', slash + 1) - slash - 1);
  return {path.replace(slash + 1, id.size(), "*"), id};
}

}  // namespace

Api::Key::Key(const kube::Json& json) : Object(json) {
  const std::string key = Trimmed(kube::SecretValue(json, "key"));
  if (key.size() >= kMinKeyBytes) hash = Sha256(key);
}

Api::Api(const kube::Client& client, const ClusterView& view, std::string domain)
    : client_(client),
      view_(view),
      domain_(std::move(domain)),
      keys_(client, {.resource = kube::kSecrets, .labels = Cat(kComponentLabel, "=api-key")},
            {.index = [](const Key& key) { return std::vector{key.hash}; }, .on_error = LogError}) {
}

Result<> Api::Start(Deadline deadline) {
  keys_.Start();
  return keys_.WaitForSync(deadline);
}

Result<> Api::Authenticate(const std::string& key, Call& call) const {
  const auto found = keys_.Find(Sha256(key));
  if (found.empty()) {
    return Error{
        Cat("no Secret with the label ", kComponentLabel, "=api-key has this API key as its ",
            "\"key\", which must be ", kMinKeyBytes, " characters or more"),
        401};
  }
  if (found.front()->ns != found.back()->ns) {
    return Error{"this API key is in several namespaces; give each one its own", 401};
  }
  call.ns = found.front()->ns;
  call.caller["apiKey"] = found.front()->name;
  return {};
}

Result<Reply> Api::Serve(const Call& call, const std::string& body) const {
  static const std::map<std::string, Result<Reply> (*)(const Context&)> kRoutes = {
      {"POST /sandboxes", Create},
      {"GET /sandboxes", List},
      {"GET /sandboxes/*", Describe},
      {"DELETE /sandboxes/*", Kill},
      {"POST /sandboxes/*/connect", Connect},
      {"POST /sandboxes/*/fork", Fork},
      {"PUT /sandboxes/*/network", UpdateNetwork},
      {"POST /sandboxes/*/pause", Pause},
      {"POST /sandboxes/*/timeout", SetTimeout},
      {"POST /sandboxes/*/snapshots", MakeSnapshot},
      {"GET /snapshots", ListSnapshots},
      {"DELETE /templates/*", DeleteSnapshot}};
  const auto [pattern, id] = SplitPath(call.path);
  const auto route = kRoutes.find(Cat(call.method, " ", pattern));
  if (route == kRoutes.end())
    return NotImplemented(Cat(call.method, " ", Printable(call.path, 128)));
  const Result<kube::Json> json = kube::ParseJson(body.empty() ? "{}" : body);
  if (!json) return Error{"the body must be a JSON object: " + json.error().message, 400};
  if (!json->is_object()) return Error{"the body must be a JSON object", 400};

  Result<Reply> reply = route->second({client_, view_, domain_, call, id, *json});
  if (!reply && kube::IsInvalid(reply.error())) return Error{reply.error().message, 400};
  return reply;
}

}  // namespace ramet::op::e2b
