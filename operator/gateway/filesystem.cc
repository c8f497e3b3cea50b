#include "operator/gateway/filesystem.h"

#include <sys/stat.h>

#include <map>
#include <nlohmann/json.hpp>

#include "lib/kube/values.h"

namespace ramet::op {
namespace {

using agent::Errand;
using kube::At;
using kube::Json;

constexpr int64_t kMaxDepth = 4096;

// As ls shows them.
std::string Permissions(uint32_t mode) {
  std::string text = S_ISDIR(mode) ? "d" : S_ISLNK(mode) ? "L" : "-";
  for (int bit = 8; bit >= 0; --bit) text += (mode >> bit & 1) != 0 ? "xwr"[bit % 3] : '-';
  return text;
}

Json EncodeEntry(const agent::Entry& entry) {
  const uint32_t mode = entry.mode();
  const kube::Time modified{
      std::chrono::nanoseconds(std::max<int64_t>(entry.modified_unix_ns(), 0))};
  Json json{{"name", entry.path().substr(entry.path().rfind('/') + 1)},
            {"path", entry.path()},
            {"type", S_ISDIR(mode)   ? "FILE_TYPE_DIRECTORY"
                     : S_ISLNK(mode) ? "FILE_TYPE_SYMLINK"
                                     : "FILE_TYPE_FILE"},
            {"size", Cat(entry.size())},
            {"mode", mode & ALLPERMS},
            {"permissions", Permissions(mode)},
            {"owner", entry.owner()},
            {"group", entry.group()},
            {"modifiedTime", kube::FormatMicroTime(modified)}};
  if (!entry.link().empty()) json["symlinkTarget"] = entry.link();
  if (!entry.attributes().empty()) json["metadata"] = EncodeAttributes(entry);
  return json;
}

Json EncodeChanges(const agent::Changes& changes) {
  Json events = Json::array();
  for (const agent::Changes::Change& change : changes.changes()) {
    if (!agent::Changes::Change::Kind_IsValid(change.kind())) continue;
    events.push_back({{"name", change.path()},
                      {"type", "EVENT_TYPE_" + agent::Changes::Change::Kind_Name(change.kind())}});
    if (change.has_entry()) events.back()["entry"] = EncodeEntry(change.entry());
  }
  return events;
}

ConnectResult<Json> EncodeReply(Errand::Kind kind, const agent::Response& response) {
  if (response.has_done()) return Json::object();
  if (kind == Errand::START_WATCHER && response.has_started()) {
    return Json{{"watcherId", Cat(response.started().pid())}};
  }
  if (response.has_changes()) return Json{{"events", EncodeChanges(response.changes())}};
  if (!response.has_entries()) return UnexpectedResponse();
  Json entries = Json::array();
  for (const agent::Entry& entry : response.entries().entries())
    entries.push_back(EncodeEntry(entry));
  if (kind == Errand::LIST) return Json{{"entries", std::move(entries)}};
  if (entries.size() != 1) return UnexpectedResponse();
  return Json{{"entry", entries[0]}};
}

}  // namespace

Json EncodeAttributes(const agent::Entry& entry) {
  Json metadata = Json::object();
  for (const agent::Attribute& each : entry.attributes()) metadata[each.name()] = each.value();
  return metadata;
}

ConnectResult<agent::Request> ParseFileRequest(std::string_view method, std::string_view body,
                                               const std::string& user) {
  static const std::map<std::string_view, Errand::Kind> kKinds = {
      {"Stat", Errand::STAT},
      {"ListDir", Errand::LIST},
      {"MakeDir", Errand::MAKE_DIRECTORY},
      {"Move", Errand::MOVE},
      {"Remove", Errand::REMOVE},
      {kWatchMethod, Errand::WATCH},
      {"CreateWatcher", Errand::START_WATCHER},
      {"GetWatcherEvents", Errand::POLL_WATCHER},
      {"RemoveWatcher", Errand::STOP_WATCHER}};
  const auto kind = kKinds.find(method);
  if (kind == kKinds.end()) return Unimplemented("filesystem.Filesystem/" + Printable(method, 64));
  const Json json = TRY(ParseBody(body, method == kWatchMethod));
  agent::Request request;
  Errand& errand = *request.mutable_errand();
  errand.set_kind(kind->second);
  errand.set_user(user);
  const char* path = errand.kind() == Errand::MOVE ? "source" : "path";
  errand.set_path(TRY(Text(At(json, {path}), path)));
  errand.set_other(TRY(Text(At(json, {"destination"}), "destination")));
  const int64_t depth =
      kube::BoolAt(json, {"recursive"}) ? kMaxDepth : kube::IntegerAt(json, {"depth"});
  errand.set_with_entries(kube::BoolAt(json, {"includeEntry"}));
  errand.set_number(std::clamp<int64_t>(depth, 1, kMaxDepth));
  if (errand.kind() == Errand::POLL_WATCHER || errand.kind() == Errand::STOP_WATCHER) {
    errand.set_number(
        TRY(OrInvalid(kube::ParseQuantity(kube::StringAt(json, {"watcherId"})), "watcherId")));
  }
  return request;
}

ConnectResult<std::vector<std::string>> EncodeFileResponse(Errand::Kind kind,
                                                           const agent::Response& response) {
  if (response.has_error()) return ToConnectError(response.error());
  if (kind != Errand::WATCH) return std::vector{kube::Serialize(TRY(EncodeReply(kind, response)))};
  if (response.has_started()) return std::vector<std::string>{R"({"start":{}})"};
  std::vector<std::string> events;
  for (const Json& change : EncodeChanges(response.changes())) {
    events.push_back(kube::Serialize({{"filesystem", change}}));
  }
  return events;
}

}  // namespace ramet::op
