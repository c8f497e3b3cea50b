// The second half of a merge: renaming its files into place, all of them or none.
#pragma once

#include "lib/base/result.h"
#include "proto/agent.pb.h"

namespace ramet::guest {

// It becomes a file's name.
Result<> CheckMergeId(const std::string& id);

// For a process that can't be killed, while no other runs. After any error but EIO the files are as
// they were. ECANCELED is a refusal. `prefix` is as for Places.
Result<> CommitMerge(const std::string& prefix, const agent::Commit& request);

// Takes back the steps of a Commit during which the machine stopped, if there was one.
Result<> UndoUnfinishedMerge(const std::string& prefix);

}  // namespace ramet::guest
