#include "operator/gateway/change_events.h"

#include <sys/stat.h>

#include <array>
#include <nlohmann/json.hpp>

#include "lib/http/base64.h"

namespace ramet::op {
namespace {

// Where they aren't UTF-8, the text is only near to them.
void SetName(kube::Json& json, const std::string& field, const std::string& bytes) {
  json[field] = bytes;
  if (!kube::IsUtf8(bytes)) json[field + "Base64"] = http::EncodeBase64(bytes);
}

const char* TypeName(uint32_t mode) {
  if (S_ISDIR(mode)) return "directory";
  if (S_ISLNK(mode)) return "link";
  if (S_ISFIFO(mode)) return "pipe";
  if (S_ISSOCK(mode)) return "socket";
  return S_ISREG(mode) ? "file" : "device";
}

kube::Json EncodeInode(const agent::Inode& inode) {
  const uint32_t mode = inode.mode();
  kube::Json json{{"type", TypeName(mode)},
                  {"mode", Cat(mode >> 9 & 7, mode >> 6 & 7, mode >> 3 & 7, mode & 7)},
                  {"uid", inode.uid()},
                  {"gid", inode.gid()}};
  if (S_ISREG(mode)) json["size"] = inode.size();
  if (S_ISLNK(mode)) SetName(json, "link", inode.link());
  return json;
}

kube::Json EncodeChange(const changes::Change& change) {
  const uint32_t before = change.before().mode() & S_IFMT, after = change.after().mode() & S_IFMT;
  kube::Json json{{"status", before == 0       ? "added"
                             : after == 0      ? "removed"
                             : before == after ? "modified"
                                               : "retyped"},
                  {"contentsDiffer", change.contents_differ()}};
  SetName(json, "path", change.path());
  if (before != 0) json["before"] = EncodeInode(change.before());
  if (after != 0) json["after"] = EncodeInode(change.after());
  if (change.binary()) json["binary"] = true;
  if (change.added_lines() > 0) json["addedLines"] = change.added_lines();
  if (change.removed_lines() > 0) json["removedLines"] = change.removed_lines();
  return json;
}

kube::Json EncodeConflict(const changes::Conflict& conflict) {
  constexpr std::array kKinds{"unknown", "lines", "contents", "attributes", "removed", "type"};
  const auto kind = static_cast<size_t>(conflict.kind());
  kube::Json json{{"kind", kKinds[kind < kKinds.size() ? kind : 0]},
                  {"source", conflict.source()},
                  {"resolved", conflict.resolved()}};
  SetName(json, "path", conflict.path());
  return json;
}

}  // namespace

kube::Json EncodeChangeEvent(const changes::Event& event) {
  if (event.has_change()) return {{"change", EncodeChange(event.change())}};
  if (event.has_patch()) return {{"patch", http::EncodeBase64(event.patch())}};
  if (event.has_conflict()) return {{"conflict", EncodeConflict(event.conflict())}};
  return {{event.has_merged() ? "merged" : "keepalive", kube::Json::object()}};
}

}  // namespace ramet::op
