// Users from the image's own files. A static program has no NSS.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "lib/base/result.h"

namespace ramet::guest {

struct User {
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
  std::string home = "/";
  // Empty for a number that isn't listed.
  std::string name;
};

// `spec` is "user" or "user:group", each a name or a number, and empty means root. As in a
// container, a number needn't be listed, and naming a group drops the user's other groups.
Result<User> FindUser(const std::string& root, std::string_view spec);

// Maps ids to names, from /etc/passwd or /etc/group.
class IdNames {
 public:
  explicit IdNames(const std::string& path);
  // An id that has no name is returned as a number.
  std::string Of(uint32_t id) const { return names_.contains(id) ? names_.at(id) : Cat(id); }

 private:
  std::map<uint32_t, std::string> names_;
};

}  // namespace ramet::guest
