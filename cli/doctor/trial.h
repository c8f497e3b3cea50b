// The self-test of one node: a guest and a fork of it, put through what Ramet promises.
#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "cli/client/cluster.h"
#include "lib/base/time.h"

namespace ramet::cli {

struct TrialPlan {
  // Of its first Sandbox, and the start of the other's.
  std::string name;
  // The node's label kubernetes.io/hostname, or empty for any node.
  std::string host_name;
  // HOST:PORT at which the node's husk listens, or empty.
  std::string husk_address;
  // For each step.
  Clock::duration patience;
  // Makes a Sandbox, and sees to its deletion.
  std::function<Result<kube::Json>(kube::Json manifest)> create;
};

struct TrialReport {
  struct Failure {
    std::string step;
    std::string cause;
    std::string fix;
  };

  std::vector<std::string> passed;
  // No step is tried after it.
  std::optional<Failure> failure;
  // Zero until the fork has run. The node's own time from the source's pause to a running child,
  // and how long of that the source stood still.
  Clock::duration fork{};
  Clock::duration pause{};
  // From asking for the fork to the end of its first command, as this program saw it.
  Clock::duration first_command{};
};

TrialReport RunTrial(const Cluster& cluster, const TrialPlan& plan);

}  // namespace ramet::cli
