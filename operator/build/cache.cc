#include "operator/build/cache.h"

namespace ramet::op {
namespace {

// A build may be about to start from a Branch that was used this recently.
constexpr std::chrono::minutes kInUse{10};
// Finer than this isn't worth a write.
constexpr std::chrono::minutes kUseResolution{1};

kube::Time LastUse(const Branch& branch) {
  const Result<kube::Time> used = kube::ParseTime(branch.Annotation(kUsedAnnotation));
  return used ? *used : branch.created;
}

// Returns whether there are any more.
Result<bool> CollectBuilds(Cluster& cluster, kube::Time oldest) {
  std::map<std::string, std::vector<BuildPtr>> templates;
  for (BuildPtr& build : cluster.AllBuilds())
    templates[kube::KeyOf(build->ns, build->template_name)].push_back(std::move(build));
  bool more = false;
  for (const auto& [name, builds] : templates) {
    std::set<BuildPtr> tagged;
    for (const auto& [tag, build] : ResolveTags(builds)) tagged.insert(build);
    for (const BuildPtr& build : builds) {
      const bool under_way = build->recipe.source && !build->finished();
      if (build->Label(kManagedLabel).empty() || under_way || tagged.contains(build)) continue;
      more = true;
      if (EndOf(build->status.finish_time, "0s").value_or(build->created) < oldest)
        TRY(cluster.Collect(*build));
    }
  }
  return more;
}

}  // namespace

bool IsWhole(const Branch& branch) {
  const BranchStatus& status = branch.status;
  return !branch.deleting && !status.digest.empty() && !HasReason(status, Reason::kBranchLost) &&
         !HasReason(status, Reason::kSnapshotCorrupt);
}

Result<CacheHit> FindCached(Cluster& cluster, const std::string& ns, const Plan& plan) {
  CacheHit hit;
  // What was built on a step before that was run afresh is out of date.
  kube::Time earliest;
  for (size_t i = 0; i < plan.size(); ++i) {
    BranchPtr newest;
    for (const BranchPtr& branch : cluster.BranchesOfStep(ns, plan[i].key())) {
      const bool fits =
          branch->name == plan[i].branch || (!plan[i].fresh && branch->created >= earliest);
      if (fits && IsWhole(*branch) && (!newest || branch->created > newest->created))
        newest = branch;
    }
    if (!newest) continue;
    if (!newest->Label(kFreshLabel).empty()) earliest = std::max(earliest, newest->created);
    if (LastUse(*newest) + kUseResolution < WallClock::now()) TRY(cluster.MarkUsed(*newest));
    hit = {newest, i + 1};
  }
  return hit;
}

Result<Requeue> CollectBuildCache(Cluster& cluster, const BuildCacheLimits& limits) {
  const kube::Time now = WallClock::now();
  const bool more_builds = TRY(CollectBuilds(cluster, now - limits.age));
  std::vector<BranchPtr> unused = cluster.AllBranches();
  std::erase_if(unused, [&](const BranchPtr& branch) {
    return branch->Label(kStepLabel).empty() || branch->deleting ||
           !cluster.BuildsWith(*branch).empty();
  });
  std::ranges::sort(unused, std::greater(), [](const BranchPtr& each) { return LastUse(*each); });
  std::map<std::string, uint64_t> bytes;
  for (const BranchPtr& branch : unused) {
    const auto idle = now - LastUse(*branch);
    const bool over = (bytes[branch->ns] += branch->status.added_bytes.value_or(0)) > limits.bytes;
    if (idle > kInUse && (over || idle > limits.age || branch->status.failed))
      TRY(cluster.Collect(*branch));
  }
  return more_builds || !unused.empty() ? Requeue(kInUse) : Requeue();
}

}  // namespace ramet::op
