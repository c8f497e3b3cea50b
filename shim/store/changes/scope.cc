#include "shim/store/changes/scope.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "lib/paths/paths.h"

namespace ramet::changes {
namespace {

// What the agent writes for a guest's identity, and for its own use.
constexpr std::array kIdentity{"/.ramet-profile",
                               "/.ramet-profile.new",
                               "*/.ramet-merge",
                               "/etc/hostname",
                               "/etc/hosts",
                               "/etc/resolv.conf",
                               "/etc/machine-id",
                               "/var/lib/dbus/machine-id",
                               "/etc/ssh/ssh_host_*_key",
                               "/etc/ssh/ssh_host_*_key.pub",
                               "/var/lib/cloud/instance",
                               "/var/lib/cloud/instances",
                               "/var/lib/cloud/data",
                               "/var/lib/cloud/sem",
                               "/usr/local/share/ca-certificates/ramet.crt",
                               "/etc/pki/*/anchors/ramet.crt"};

}  // namespace

bool Scope::Has(const std::string& path) const {
  const auto is_above = [&](const std::string& chosen) { return paths::IsWithin(path, chosen); };
  return query_.paths().empty() || std::ranges::any_of(query_.paths(), is_above);
}

bool Scope::Reaches(const std::string& path) const {
  const auto matches = [&](const char* pattern) { return fnmatch(pattern, path.c_str(), 0) == 0; };
  const auto is_below = [&](const std::string& chosen) { return paths::IsWithin(chosen, path); };
  return std::ranges::none_of(kIdentity, matches) &&
         std::ranges::count(query_.left_out(), path) == 0 &&
         (Has(path) || std::ranges::any_of(query_.paths(), is_below));
}

}  // namespace ramet::changes
