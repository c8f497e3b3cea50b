// Where the API server is, and how to prove who we are.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/base/result.h"

namespace ramet::kube {

// A program that prints an ExecCredential.
struct ExecPlugin {
  std::vector<std::string> argv;
  // "NAME=value".
  std::vector<std::string> env;
  std::string api_version;
  std::string install_hint;
  // Whether it may use standard input, if that is a terminal.
  bool interactive = true;
  // Whether it is told which server the credential is for.
  bool wants_cluster = false;
};

struct Config {
  // "https://host:port", perhaps with a path in front of the API's own.
  std::string server;
  // Empty means the system's roots.
  std::string ca_pem;
  // The name that the server's certificate must have, if not its host.
  std::string tls_server_name;
  bool skip_tls_verify = false;
  std::string proxy_url;

  std::string certificate_pem;
  std::string key_pem;
  std::string token;
  // Read again every minute and after a 401. It wins over `token`.
  std::string token_file;
  std::optional<ExecPlugin> exec;
  std::string impersonate_user;
  std::string impersonate_uid;
  std::vector<std::string> impersonate_groups;

  // The context's namespace, or the pod's.
  std::string ns = "default";
};

// Looks where kubectl does: `kubeconfig`, or else $KUBECONFIG, ~/.kube/config, and last the pod's
// service account. An empty `context` means the current one.
Result<Config> LoadConfig(const std::string& kubeconfig, const std::string& context = "");

Result<Config> InClusterConfig(
    const std::string& directory = "/var/run/secrets/kubernetes.io/serviceaccount");

}  // namespace ramet::kube
