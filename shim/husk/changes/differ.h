// Runs ramet-diff in a jail, and checks what it says.
#pragma once

#include <functional>

#include "proto/changes.pb.h"
#include "shim/husk/host/snapshot.h"
#include "shim/store/image.h"

namespace ramet::husk {

// A snapshot that has only disks.
struct Tree {
  std::string name;
  SnapshotRef disks;
};

// An error ends the work.
using TakeEvent = std::function<Result<>(const changes::Event&)>;

// `trees` are as in a changes.Job. An empty event comes every few seconds.
Result<> RunDiffer(const store::ImageOptions& options, const changes::Query& query,
                   const std::vector<Tree>& trees, const TakeEvent& take);

// Fails unless the job can give rise to the event. Above all, a step must be within its paths.
Result<> CheckEvent(const changes::Job& job, const changes::Event& event);

}  // namespace ramet::husk
