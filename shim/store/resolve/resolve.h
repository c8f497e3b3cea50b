// Asks a registry for a manifest's digest with a HEAD request, which skopeo can't send.
#pragma once

#include <map>

#include "lib/http/trust.h"
#include "shim/store/logins.h"

namespace ramet::resolve {

struct Query {
  // A full name, and a tag or a digest.
  std::string name;
  std::string version;
  store::Login login;
  // Trust in anybody also allows plain HTTP.
  http::Trust trust;
};

// It takes the proxy that the environment names, and follows no redirection.
Result<std::string> Resolve(const Query& query);

// The first challenge of a WWW-Authenticate header, with its scheme and its keys in lower case.
struct Challenge {
  std::string scheme;
  std::map<std::string, std::string> parameters;
};

Challenge ParseChallenge(std::string_view header);

}  // namespace ramet::resolve
