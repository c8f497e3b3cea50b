// A whole merge: a rehearsal, a Branch of the target, and then the merge itself.
#pragma once

#include <stop_token>

#include "cli/client/cluster.h"
#include "lib/base/time.h"

namespace ramet::cli {

struct MergeOptions {
  std::vector<std::string> sources;
  std::string target;
  std::vector<std::string> paths;
  // "none", "ours", "theirs" or "markers".
  std::string resolution = "none";
  bool dry_run = false;
  bool force = false;
  bool inherit_secrets = false;
  // For the Branch.
  Deadline deadline = kNoDeadline;
};

// Returns {changes, conflicts, merged}, and if it has merged the `branch` that undoes that. A
// conflict is no error. An error says whether the target is as it was.
Result<kube::Json> MergeSandboxes(const Cluster& cluster, const MergeOptions& options,
                                  const std::stop_token& stop = {});

// Whether that result has a conflict which keeps it from merging.
bool IsBlocked(const kube::Json& result);

}  // namespace ramet::cli
