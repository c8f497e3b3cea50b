#include "shim/store/changes/job.h"

#include <algorithm>

#include "shim/store/changes/merge.h"
#include "shim/store/layer_table.h"

namespace ramet::changes {
namespace {

// One mount's file system in each of the job's trees.
using Sides = std::vector<std::unique_ptr<Ext4>>;

Result<std::unique_ptr<Ext4>> OpenMount(const Job::Tree& tree, const Job::Mount& mount) {
  snapshot::Snapshot table;
  std::vector<Fd> fds;
  for (const snapshot::Layer& layer : tree.disks().layers()) {
    snapshot::Layer& copy = *table.add_layers();
    copy.set_id(layer.id());
    copy.set_fd(fds.size());
    fds.push_back(TRY(Duplicate(static_cast<int>(layer.fd()))));
  }
  if (std::cmp_greater_equal(mount.disk(), tree.disks().disks_size())) {
    return Fail(tree.name(), " has no disk for ", mount.path());
  }
  const auto layers = TRY(store::LayerReader::Create(table, fds));
  store::DiskState disk = TRY(layers.Read(tree.disks().disks(static_cast<int>(mount.disk()))));
  return Ext4::Open(mount.path() == "/" ? tree.name() : Cat(tree.name(), " at ", mount.path()),
                    std::move(disk));
}

// Sends the steps of a merge, each with its file's bytes.
class StepWriter {
 public:
  explicit StepWriter(const Emit& emit) : emit_(emit) {}

  Result<> Write(const std::string& root, const Difference& difference) {
    const auto& [path, before, after, contents_differ] = difference;
    Event event;
    agent::Step& step = *event.mutable_piece()->mutable_step();
    step.set_root(root);
    step.set_path(path.substr(std::min(path.size(), root == "/" ? 1 : root.size() + 1)));
    *step.mutable_before() = before.inode;
    *step.mutable_after() = after.inode;
    // In place, a change would also reach the file's other names.
    step.set_in_place(
        !contents_differ &&
        (after.is_directory() || TRY(before.ext4->Peek(before.inode.number())).second == 1));
    if (!step.in_place() && after.ext4 != nullptr && !after.is_directory()) {
      const auto [first, is_first] =
          written_.try_emplace({after.ext4, after.inode.SerializeAsString()}, steps_);
      if (!is_first) step.set_same_as(first->second);
    }
    ++steps_;
    TRY(emit_(event));
    if (step.in_place() || step.has_same_as()) return {};
    return after.Stream([&](uint64_t hole, std::string data) {
      agent::Piece& piece = *event.mutable_piece();
      hole > 0 ? piece.set_hole_bytes(hole) : piece.set_data(std::move(data));
      return emit_(event);
    });
  }

  Result<> End() const {
    Event event;
    event.mutable_piece()->mutable_end();
    return steps_ == 0 ? Result<>() : emit_(event);
  }

 private:
  const Emit& emit_;
  uint32_t steps_ = 0;
  // The first step that has each of the sources' inodes.
  std::map<std::pair<const Ext4*, std::string>, uint32_t> written_;
};

// Returns whether all conflicts are resolved.
Result<bool> DraftMerge(const Job& job, const Sides& sides, Draft& draft, const Emit& emit) {
  const Scope scope(job.query());
  bool resolved = true;
  for (int source = 2; source < job.trees_size(); source += 2) {
    const ThreeWay how{job.trees(0).name(), job.trees(source).name(),
                       job.query().merge().resolution()};
    for (auto conflicts = TRY(MergeInto(draft, *sides[source - 1], *sides[source], scope, how));
         Conflict & conflict : conflicts) {
      resolved &= conflict.resolved();
      Event event;
      *event.mutable_conflict() = std::move(conflict);
      TRY(emit(event));
    }
  }
  return resolved;
}

Result<> RunMerge(const Job& job, const std::vector<Sides>& mounts, const Emit& emit) {
  std::vector<std::pair<std::string, std::vector<Difference>>> plans;
  bool resolved = true;
  size_t count = 0;
  for (const Job::Mount& mount : job.mounts()) {
    const Sides& sides = mounts[plans.size()];
    Draft draft(*sides[0], mount.path());
    resolved &= TRY(DraftMerge(job, sides, draft, emit));
    std::vector<Difference> plan = TRY(draft.Differences());
    if ((count += plan.size()) > kMaxMergedPaths) {
      return Fail("it would change over ", kMaxMergedPaths, " paths; merge fewer at a time");
    }
    for (const Difference& each : plan) TRY(Report(each, job.query().detail(), emit));
    plans.emplace_back(mount.path(), std::move(plan));
  }
  if (!resolved || job.query().merge().dry_run()) return {};
  StepWriter writer(emit);
  for (auto& [root, plan] : plans) {
    OrderForWriting(plan);
    for (const Difference& each : plan) TRY(writer.Write(root, each));
  }
  return writer.End();
}

}  // namespace

Result<> RunJob(const Job& job, const Emit& emit) {
  const bool merge = job.query().has_merge();
  if (merge ? job.trees_size() % 2 == 0 : job.trees_size() != 2) {
    return Fail("the job can't have ", job.trees_size(), " trees");
  }
  std::vector<Sides> mounts;
  for (const Job::Mount& mount : job.mounts()) {
    Sides& sides = mounts.emplace_back();
    for (const Job::Tree& tree : job.trees()) sides.push_back(TRY(OpenMount(tree, mount)));
  }
  if (merge) return RunMerge(job, mounts, emit);
  const Scope scope(job.query());
  for (int i = 0; const Sides& sides : mounts) {
    TRY(Compare(*sides[0], *sides[1], job.mounts(i++).path(), scope,
                [&](const Difference& each) { return Report(each, job.query().detail(), emit); }));
  }
  return {};
}

}  // namespace ramet::changes
