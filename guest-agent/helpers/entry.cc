#include "guest-agent/helpers/entry.h"

#include <sys/xattr.h>

#include <filesystem>

#include "guest-agent/base/users.h"
#include "lib/tree/reader.h"

namespace ramet::guest {
namespace {

constexpr std::string_view kAttributePrefix = "user.e2b.";

// What a call of the family of listxattr gives, or nothing if it fails.
std::string Fetch(const std::function<ssize_t(char*, size_t)>& call) {
  std::string bytes(std::max<ssize_t>(call(nullptr, 0), 0), '\0');
  if (!bytes.empty()) bytes.resize(std::max<ssize_t>(call(bytes.data(), bytes.size()), 0));
  return bytes;
}

// With their prefix.
std::vector<std::string> AttributeNames(const std::string& path, decltype(listxattr) list) {
  const std::string all = Fetch(std::bind_front(list, path.c_str()));
  std::vector<std::string> names;
  for (size_t at = 0; at < all.size();) {
    const std::string_view name = all.c_str() + at;
    if (name.starts_with(kAttributePrefix)) names.emplace_back(name);
    at += name.size() + 1;
  }
  return names;
}

}  // namespace

Result<agent::Entry> DescribeFully(const std::string& path) {
  static IdNames users("/etc/passwd");
  static IdNames groups("/etc/group");
  struct stat file {};
  agent::Entry entry = TRY(tree::Describe(path, file));
  entry.set_owner(Printable(users.Of(file.st_uid), 64));
  entry.set_group(Printable(groups.Of(file.st_gid), 64));
  if (S_ISLNK(file.st_mode) && stat(path.c_str(), &file) == 0) {
    std::error_code error;
    const std::string target = std::filesystem::canonical(path, error);
    if (!error) entry.set_link(target);
    entry.set_mode(file.st_mode);
  }
  for (const std::string& name : AttributeNames(path, llistxattr)) {
    agent::Attribute& attribute = *entry.add_attributes();
    attribute.set_name(name.substr(kAttributePrefix.size()));
    attribute.set_value(Fetch(std::bind_front(lgetxattr, path.c_str(), name.c_str())));
  }
  return entry;
}

Result<> ReplaceAttributes(const std::string& path,
                           const google::protobuf::RepeatedPtrField<agent::Attribute>& attributes) {
  for (const std::string& name : AttributeNames(path, listxattr)) {
    if (removexattr(path.c_str(), name.c_str()) < 0) return Errno("clear the metadata of ", path);
  }
  for (const agent::Attribute& each : attributes) {
    const std::string name = Cat(kAttributePrefix, each.name());
    if (setxattr(path.c_str(), name.c_str(), each.value().data(), each.value().size(), 0) < 0)
      return Errno("set the metadata ", Printable(each.name(), 64), " of ", path);
  }
  return {};
}

}  // namespace ramet::guest
