// Diffs and merges of trees, from their disks to a real directory.
#pragma once

#include "guest-agent/merge/commit.h"
#include "guest-agent/merge/stage.h"
#include "test/unit/changes/trees.h"
#include "test/unit/results.h"

namespace ramet::changes {

using Lines = std::vector<std::string>;

inline store::DiskState DiskOf(const Tree& tree) { return Must(Edited({}, {}, tree)); }

// As "M /path", and "! /path" for a conflict that isn't resolved.
inline Lines Listing(const std::vector<Event>& events) {
  Lines lines;
  for (const Event& event : events) {
    const Change& change = event.change();
    const char* letter = change.before().mode() == 0  ? "A "
                         : change.after().mode() == 0 ? "D "
                                                      : "M ";
    if (event.has_change()) lines.push_back(letter + change.path());
    if (event.has_conflict() && !event.conflict().resolved()) {
      lines.push_back("! " + event.conflict().path());
    }
  }
  return lines;
}

// The target's tree is "0", and the sources are "2", "4" and so on.
inline std::vector<Event> PlanMerge(const Tree& base, const Tree& target,
                                    const std::vector<Tree>& sources,
                                    Merge::Resolution resolution = Merge::NONE,
                                    const Lines& chosen = {}) {
  const store::DiskState common = DiskOf(base);
  std::vector disks{Must(Edited(common, base, target))};
  for (const Tree& source : sources) {
    disks.push_back(common);
    disks.push_back(Must(Edited(common, base, source)));
  }
  Query query;
  query.mutable_merge()->set_resolution(resolution);
  query.mutable_paths()->Add(chosen.begin(), chosen.end());
  return Must(RunOn(disks, query));
}

// A guest's files, on a file system that has nothing to sync.
class Target {
 public:
  explicit Target(const Tree& tree) { Must(WriteTree(tree, root())); }

  const std::string& root() const { return root_.path(); }

  // The steps were made for a disk, so they are given this directory's inodes.
  void Stage(const std::vector<Event>& events) {
    stage_ = Must(guest::Stage::Create(root(), "1d"));
    for (const Event& event : events) {
      if (!event.has_piece()) continue;
      agent::Piece piece = event.piece();
      struct stat now {};
      if (piece.has_step() && lstat(Cat(root(), "/", piece.step().path()).c_str(), &now) == 0) {
        agent::Inode& before = *piece.mutable_step()->mutable_before();
        before.set_number(now.st_ino);
        before.set_changed_unix_ns(now.st_ctim.tv_sec * 1'000'000'000 + now.st_ctim.tv_nsec);
      }
      Must(stage_->Take(piece));
    }
  }

  Result<> Commit(bool force = false) const {
    agent::Commit request;
    request.set_id("1d");
    request.set_force(force);
    return guest::CommitMerge(root(), request);
  }

  Tree Finish() {
    stage_.reset();
    return Must(ReadTree(root()));
  }

  Tree Apply(const std::vector<Event>& events) {
    if (std::ranges::any_of(events, &Event::has_piece)) {
      Stage(events);
      Must(Commit());
    }
    return Finish();
  }

 private:
  const TemporaryDirectory root_ = Must(TemporaryDirectory::Create("/dev/shm"));
  std::unique_ptr<guest::Stage> stage_;
};

}  // namespace ramet::changes
