// Finding a Sandbox, and saying what state it is in.
#pragma once

#include <cstring>
#include <string>

#include "cli/client/cluster.h"

namespace ramet::cli {

inline constexpr kube::Resource kSandboxes{"ramet.dev/v1", "sandboxes"};
inline constexpr kube::Resource kPools{"ramet.dev/v1", "sandboxpools"};
inline constexpr kube::Resource kBuilds{"ramet.dev/v1", "templatebuilds"};

// Orders numbers within names by their value, so "a-2" comes before "a-10".
struct NaturalOrder {
  bool operator()(const std::string& a, const std::string& b) const;
};

// The name in "NAME" or "sandbox/NAME", as kubectl's own commands take and print it.
std::string SandboxName(const std::string& argument);

// `source` with a random ending. It isn't left to metadata.generateName, which `kubectl apply`
// would refuse in a --dry-run manifest.
Result<std::string> GenerateName(const std::string& source);

Result<kube::Json> GetSandbox(const Cluster& cluster, const std::string& name);
// Fails for a group, which has no VM, and for a sandbox whose VM has ended. It may be starting.
Result<kube::Json> GetLiveSandbox(const Cluster& cluster, const std::string& name);

// The same, or one that has failed and keeps its disk.
Result<kube::Json> GetSandboxWithDisk(const Cluster& cluster, const std::string& name);

// Makes GetLiveSandbox's checks on a sandbox that has been read already.
Result<> CheckLive(const Cluster& cluster, const kube::Json& sandbox);
// Leaves groups out, and sorts by NaturalOrder. `labels` is a selector, or empty.
Result<std::vector<kube::Json>> ListSandboxes(const Cluster& cluster, const std::string& labels);

// Null if it has no condition of that type.
const kube::Json& ConditionOf(const kube::Json& sandbox, std::string_view type);

// The reason and message of its Ready condition.
std::string DescribeState(const kube::Json& sandbox);
// The same, of anything that has a reason and a message.
std::string DescribeCause(const kube::Json& cause);

// Whether it will never run again.
bool HasEnded(const kube::Json& sandbox);

// "kubectl VERB sandbox/NAME -n NAMESPACE", in backquotes.
std::string KubectlHint(const std::string& verb, const Cluster& cluster, const std::string& name);

}  // namespace ramet::cli
