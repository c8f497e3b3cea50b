// The gateway's calls for diffs and merges. docs/changes.md describes their JSON.
#pragma once

#include <functional>
#include <stop_token>

#include "cli/client/cluster.h"

namespace ramet::cli {

// The Error::code of a call that the gateway has turned down, so that a merge has changed nothing.
inline constexpr int kTurnedDown = ECANCELED;

// "sandbox/NAME", "branch/NAME", or a name, which is a Branch's only if no sandbox has it.
Result<kube::Json> GetSandboxOrBranch(const Cluster& cluster, const std::string& argument);
// How a request's body names a Sandbox or a Branch.
Result<kube::Json> SideOf(const Cluster& cluster, const kube::Json& object);

// A change, a part of its patch, a conflict, or that it has merged. An error ends the call.
using TakeEvent = std::function<Result<>(const kube::Json& event)>;

// `method` is Diff or Merge, and `own` the side that the headers name.
Result<> Compare(const Cluster& cluster, const char* method, const kube::Json& own,
                 const kube::Json& body, const TakeEvent& take, const std::stop_token& stop = {});

// Of one object since its fork point, or from the first of two to the second.
Result<> DiffFiles(const Cluster& cluster, const std::vector<std::string>& names, kube::Json body,
                   const TakeEvent& take, const std::stop_token& stop = {});

// The exact bytes of a change's or a conflict's path, quoted if they need to be.
std::string ShownPath(const kube::Json& entry);

}  // namespace ramet::cli
