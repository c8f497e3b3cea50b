#include "operator/gateway/e2b/api.h"

#include <nlohmann/json.hpp>
#include <span>

#include "lib/base/log.h"
#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "operator/gateway/e2b/templates.h"

namespace ramet::op::e2b {
namespace {

constexpr size_t kMinKeyBytes = 32;

// A file or an editor leaves these round it.
std::string Trimmed(std::string text) {
  constexpr std::string_view kSpace = " \t\r\n\xef\xbb\xbf";
  text.erase(0, text.find_first_not_of(kSpace));
  return text.erase(text.find_last_not_of(kSpace) + 1);
}

// Where a route has a star, it takes any segment, and puts that in `ids`.
bool Fits(std::string_view route, const Call& call, std::vector<std::string>& ids) {
  std::span<const std::string> segments = call.segments;
  if (!segments.empty() && (segments[0] == "v2" || segments[0] == "v3"))
    segments = segments.subspan(1);
  const std::vector<std::string_view> parts = Split(route, '/');
  if (parts[0] != call.method || parts.size() != segments.size() + 1) return false;
  ids.clear();
  for (size_t i = 0; i < segments.size(); ++i) {
    if (parts[i + 1] == "*") {
      ids.push_back(segments[i]);
    } else if (parts[i + 1] != segments[i]) {
      return false;
    }
  }
  return true;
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
  // The first that fits.
  static constexpr std::pair<std::string_view, Result<Reply> (*)(const Context&)> kRoutes[] = {
      {"POST /sandboxes", Create},
      {"GET /sandboxes", List},
      {"GET /sandboxes/*", Describe},
      {"GET /sandboxes/*/metrics", Metrics},
      {"DELETE /sandboxes/*", Kill},
      {"POST /sandboxes/*/connect", Connect},
      {"POST /sandboxes/*/diff", DiffFiles},
      {"POST /sandboxes/*/fork", Fork},
      {"POST /sandboxes/*/merge", MergeFiles},
      {"PUT /sandboxes/*/network", UpdateNetwork},
      {"POST /sandboxes/*/pause", Pause},
      {"POST /sandboxes/*/timeout", SetTimeout},
      {"POST /sandboxes/*/snapshots", MakeSnapshot},
      {"GET /snapshots", ListSnapshots},
      {"POST /templates", RequestBuild},
      {"GET /templates", ListTemplates},
      {"POST /templates/tags", AssignTags},
      {"DELETE /templates/tags", RemoveTags},
      {"GET /templates/aliases/*", FindAlias},
      {"GET /templates/*", DescribeTemplate},
      {"DELETE /templates/*", DeleteTemplate},
      {"GET /templates/*/tags", ListTags},
      {"GET /templates/*/files/*", OfferUpload},
      {"GET /templates/*/builds", ListBuilds},
      {"POST /templates/*/builds/*", StartBuild},
      {"GET /templates/*/builds/*/status", DescribeBuild}};
  std::vector<std::string> ids;
  const auto* route =
      std::ranges::find_if(kRoutes, [&](const auto& each) { return Fits(each.first, call, ids); });
  ids.resize(2);
  if (route == std::end(kRoutes))
    return NotImplemented(Cat(call.method, " ", Printable(call.path, 128)));
  const Result<kube::Json> json = kube::ParseJson(body.empty() ? "{}" : body);
  if (!json) return Error{"the body must be a JSON object: " + json.error().message, 400};
  if (!json->is_object()) return Error{"the body must be a JSON object", 400};

  Result<Reply> reply = route->second({client_, view_, domain_, call, ids[0], ids[1], *json});
  if (!reply && kube::IsInvalid(reply.error())) return Error{reply.error().message, 400};
  return reply;
}

}  // namespace ramet::op::e2b
