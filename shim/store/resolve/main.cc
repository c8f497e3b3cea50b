// ramet-resolve NAME TAG|DIGEST secure|insecure
//
// Prints the digest of a manifest. The husk runs it in a registry client's jail.
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "lib/base/file.h"
#include "shim/store/confinement.h"
#include "shim/store/resolve/resolve.h"

namespace ramet::resolve {
namespace {

Result<> Run(const std::vector<std::string>& arguments) {
  if (arguments.size() != 3) return Fail("usage: ramet-resolve NAME TAG|DIGEST secure|insecure");
  Query query{.name = arguments[0], .version = arguments[1]};
  query.trust.anybody = arguments[2] == "insecure";
  if (const auto authorities = ReadFile(store::kJailAuthorities)) query.trust.ca_pem = *authorities;
  const auto logins = TRY(store::ParseLogins(TRY(ReadFile(store::kJailCredentials))));
  if (!logins.empty()) query.login = logins[0];
  return WriteAll(STDOUT_FILENO, TRY(Resolve(query)));
}

}  // namespace
}  // namespace ramet::resolve

int main(int argc, char** argv) {
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  const ramet::Result<> result = ramet::resolve::Run({argv + 1, argv + argc});
  if (!result) (void)std::fputs(result.error().message.c_str(), stderr);
  // A checked build's search for leaks would need /proc, which the jail doesn't have.
  _exit(result ? EXIT_SUCCESS : EXIT_FAILURE);
}
