#include "guest-agent/base/users.h"

#include "lib/base/file.h"
#include "lib/base/text.h"

namespace ramet::guest {
namespace {

// Both files start "name:password:id:".
enum Field : uint8_t { kName = 0, kId = 2, kUserGroup = 3, kMembers = 3, kHome = 5 };
using Row = std::vector<std::string_view>;

// An image needn't have either file.
Result<std::string> ReadTable(const std::string& path) {
  auto text = ReadFile(path);
  if (!text && text.error().code == ENOENT) return std::string();
  return text;
}

// The kernel takes an id of -1 to mean "leave it as it is", which would be root.
std::optional<uint32_t> ParseId(std::string_view text) {
  const auto id = ParseDecimal(text);
  return id == UINT32_MAX ? std::nullopt : id;
}

std::optional<Row> FindRow(std::string_view table, std::string_view key, size_t fields) {
  const auto number = ParseId(key);
  for (const std::string_view line : Split(table, '\n')) {
    Row row = Split(line, ':');
    if (line.starts_with('#') || row.size() < fields || !ParseId(row[kId])) continue;
    if (number ? ParseId(row[kId]) == number : row[kName] == key) return row;
  }
  return std::nullopt;
}

void AddMemberships(std::string_view table, std::string_view name, std::vector<gid_t>& groups) {
  for (const std::string_view line : Split(table, '\n')) {
    if (line.starts_with('#') || line.ends_with(':')) continue;
    const Row row = Split(line, ':');
    if (row.size() <= kMembers) continue;
    const auto id = ParseId(row[kId]);
    if (id && std::ranges::count(Split(row[kMembers], ','), name) > 0 &&
        std::ranges::count(groups, *id) == 0) {
      groups.push_back(*id);
    }
  }
}

}  // namespace

Result<User> FindUser(const std::string& root, std::string_view spec) {
  const Row parts = Split(spec, ':');
  if (parts.size() > 2) return Fail("\"", spec, "\" is neither user nor user:group");
  const std::string_view name = parts[0].empty() ? "0" : parts[0];
  const std::string_view group = parts.size() == 2 ? parts[1] : "";
  const std::string passwd = TRY(ReadTable(root + "/etc/passwd"));
  const std::string groups = TRY(ReadTable(root + "/etc/group"));

  User user;
  const auto row = FindRow(passwd, name, kHome + 1);
  const auto uid = ParseId(row ? (*row)[kId] : name);
  if (!uid) return Fail("there is no user \"", name, "\" in /etc/passwd");
  user.uid = *uid;
  if (row) user.name = (*row)[kName];
  if (row && !(*row)[kHome].empty()) user.home = (*row)[kHome];

  std::optional<uint32_t> gid = row ? ParseId((*row)[kUserGroup]) : 0;
  if (!group.empty()) {
    const auto group_row = FindRow(groups, group, kId + 1);
    gid = ParseId(group_row ? (*group_row)[kId] : group);
    if (!gid) return Fail("there is no group \"", group, "\" in /etc/group");
  }
  if (!gid) return Fail("the user \"", name, "\" has a malformed group in /etc/passwd");
  user.gid = *gid;
  user.groups = {*gid};
  if (row && group.empty()) AddMemberships(groups, (*row)[kName], user.groups);
  return user;
}

IdNames::IdNames(const std::string& path) {
  const Result<std::string> table = ReadTable(path);
  if (!table) return;
  for (const std::string_view line : Split(*table, '\n')) {
    const Row row = Split(line, ':');
    if (line.starts_with('#') || row.size() <= kId) continue;
    if (const auto id = ParseId(row[kId])) names_.emplace(*id, row[kName]);
  }
}

}  // namespace ramet::guest
