// Logins to registries, and which of them serve an image, by the kubelet's rules.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lib/base/result.h"

namespace ramet::store {

struct Login {
  // The key of its entry in a Docker config: a host whose labels may have wildcards, with a port
  // and the beginning of a path if need be.
  std::string pattern;
  // "user:password" in base64. Without this and a token it is anonymous.
  std::string auth;
  std::string identity_token;
};

// With the registry and the path that Docker implies: "python" is "docker.io/library/python".
std::string FullName(std::string_view repository);

// `name` is a full name.
bool MatchesImage(std::string_view pattern, std::string_view name);
// The most specific first, and each only once.
std::vector<Login> LoginsFor(std::vector<Login> logins, std::string_view name);

Login MakeLogin(std::string pattern, const std::string& user, const std::string& password);

// Takes a .dockerconfigjson with ImageSource's "moreAuths", or nothing. Only passwords and tokens
// are read, since the file can also name helper programs to run. Errors quote none of it.
Result<std::vector<Login>> ParseLogins(const std::string& docker_config);
// A Docker config that has only that login, for the registry of the full name `name`.
std::string FormatLogin(const Login& login, std::string_view name);

}  // namespace ramet::store
