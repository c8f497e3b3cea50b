// The flags that stand for fields of a Sandbox's spec.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/command/command.h"

namespace ramet::cli {

// Splits at spaces, and honours quotes and backslashes as a shell does. It expands nothing, and
// refuses what would mean something else to a shell.
Result<std::vector<std::string>> SplitWords(const std::string& text);

struct SandboxFlags {
  std::vector<Option> Options();
  // Has only the fields that were asked for. Their bounds are left to the API server.
  Result<kube::Json> Spec() const;

  std::optional<std::string> replicas;
  std::optional<std::string> fork_point_retention;
  std::optional<std::string> cpu;
  std::optional<std::string> memory;
  std::optional<std::string> disk;
  std::optional<std::string> restart;
  bool inherit_secrets = false;
  std::optional<std::string> identity;
  std::vector<std::string> hooks;
  bool signal_on_fork = false;
  std::optional<std::string> ready;
  std::optional<std::string> ready_timeout;
  std::vector<std::string> env;
  std::vector<std::string> secret_env;
  std::vector<std::string> secret_files;
  std::vector<std::string> allow;
  bool allow_internet = false;
  std::vector<std::string> deny;
  bool no_egress = false;
  std::optional<std::string> ttl;
  std::optional<std::string> idle_timeout;
  std::vector<std::string> ports;
};

}  // namespace ramet::cli
