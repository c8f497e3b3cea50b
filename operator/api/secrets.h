// Which Secrets a spec names, and what is made of their contents.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "operator/api/sandbox.h"

namespace ramet::op {

// The decoded data of Secrets, by name and then by key.
using SecretData = std::map<std::string, std::string>;
using Secrets = std::map<std::string, SecretData>;

inline constexpr const char* kDockerConfigKey = ".dockerconfigjson";

// The keys whose values enter the guest. Pull secrets don't.
std::vector<SecretKey> GuestSecrets(const Spec& spec);
// Those of its own rules' headers, which don't either.
std::vector<SecretKey> HeaderSecrets(const Spec& spec);
// The keys that hold these pull secrets' credentials.
std::vector<SecretKey> RegistrySecrets(const std::vector<Named>& names);
// Whether a copy of this sandbox would hold secrets, its own or inherited.
bool HoldsSecrets(const Sandbox& sandbox);

// One Docker config with the logins of all the pull secrets. "auths" has the first for each
// registry, which is all that release 0.1.0 reads, and "moreAuths" is a list of the others.
Result<std::string> MergeRegistryAuth(const std::vector<Named>& names, const Secrets& secrets);
// The .dockerconfigjson of a Secret that has a usable one, or the older .dockercfg. Else nothing.
std::optional<std::string> DockerConfigOf(const SecretData& data);

}  // namespace ramet::op
