#include "cli/command/command.h"

#ifdef __APPLE__
#include <mach-o/dyld.h>

#include <array>
#include <climits>
#endif

#include "lib/http/proxy.h"

namespace ramet::cli {

std::vector<Option> Globals::Options() {
  return {
      {"-n,--namespace", "NAME", "The namespace; by default the context's", &ns},
      {"--context", "NAME", "The kubeconfig context; by default the current one", &context},
      {"--kubeconfig", "FILE", "By default $KUBECONFIG, or ~/.kube/config", &kubeconfig},
      {"-o,--output", "json|yaml", "Print the result for a program to read", &output},
  };
}

Result<Cluster> Globals::Connect() const {
  kube::Config config = TRY(kube::LoadConfig(kubeconfig.value_or(""), context.value_or("")));
  if (config.proxy_url.empty()) {
    const http::Url server = TRY(http::Url::Parse(config.server).In("the cluster's server"));
    config.proxy_url = TRY(http::ProxyInEnvironment(server));
  }
  return Cluster{TRY(kube::Client::Create(config, "kubectl-ramet")),
                 ns && !ns->empty() ? *ns : config.ns};
}

std::string OwnProgram() {
#ifdef __APPLE__
  std::array<char, PATH_MAX> path{};
  uint32_t size = path.size();
  _NSGetExecutablePath(path.data(), &size);
  return path.data();
#else
  return "/proc/self/exe";
#endif
}

}  // namespace ramet::cli
