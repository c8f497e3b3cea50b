#include "shim/store/changes/merge.h"

#include <algorithm>
#include <set>

#include "lib/paths/paths.h"

namespace ramet::changes {
namespace {

// Keeps the draft a tree while its paths are merged one by one.
class TreeMerger {
 public:
  TreeMerger(Draft& target, Ext4& source, const Scope& scope, const ThreeWay& how)
      : target_(target), source_(source, target.root()), scope_(scope), how_(how) {}

  Result<> Take(const Difference& change) {
    const std::string& path = change.path;
    const File ours = TRY(target_.At(path));
    Outcome outcome = TRY(how_.Run(change.before, ours, change.after));
    if (outcome.conflict != Conflict::KIND_UNSPECIFIED)
      Note(path, outcome.conflict, outcome.resolved);
    if (!outcome.resolved) return {};
    if (ours.is_directory() && !outcome.file.is_directory() &&
        !TRY(target_.ChildrenOf(path)).empty()) {
      // As in git, a directory that was removed stays for what the other side has put in it.
      if (!outcome.file.exists() || !Overrules(path)) return {};
      TRY(Empty(path));
    }
    if (!ours.exists() && outcome.file.exists() && !TRY(MakeParents(path))) return {};
    return target_.Set(path, std::move(outcome.file));
  }

  std::vector<Conflict> conflicts() && { return std::move(conflicts_); }

 private:
  void Note(const std::string& path, Conflict::Kind kind, bool resolved) {
    if (!noted_.insert(path).second) return;
    Conflict& conflict = conflicts_.emplace_back();
    conflict.set_path(path);
    conflict.set_kind(kind);
    conflict.set_source(how_.their_name);
    conflict.set_resolved(resolved);
  }

  // Only one side has a directory there. Returns whether the source has its way.
  bool Overrules(const std::string& path) {
    const bool overrules = how_.resolution == Merge::THEIRS && scope_.Has(path);
    Note(path, Conflict::TYPE, overrules || how_.resolution == Merge::OURS);
    return overrules;
  }

  Result<> Empty(const std::string& directory) {
    std::vector<std::string> doomed = TRY(target_.ChildrenOf(directory));
    for (size_t i = 0; i < doomed.size(); ++i) {
      if (doomed.size() > kMaxMergedPaths || doomed[i].size() > paths::kMaxBytes) {
        return Fail(paths::Quote(directory), " is too large or too deep for a merge to replace");
      }
      std::ranges::move(TRY(target_.ChildrenOf(doomed[i])), std::back_inserter(doomed));
    }
    for (const std::string& path : doomed) TRY(target_.Set(path, {}));
    return {};
  }

  // They are made as the source has them. Returns false if something else is in the way.
  Result<bool> MakeParents(const std::string& path) {
    std::vector<std::string> missing;
    for (std::string at = path; at != target_.root();) {
      at = paths::Parent(at);
      const File file = TRY(target_.At(at));
      if (file.is_directory()) break;
      if (file.exists() && !Overrules(at)) return false;
      missing.push_back(at);
    }
    for (const std::string& each : missing) TRY(target_.Set(each, TRY(source_.At(each))));
    return true;
  }

  Draft& target_;
  Draft source_;
  const Scope& scope_;
  const ThreeWay& how_;
  std::vector<Conflict> conflicts_;
  std::set<std::string> noted_;
};

}  // namespace

Result<std::vector<Conflict>> MergeInto(Draft& target, Ext4& base, Ext4& source, const Scope& scope,
                                        const ThreeWay& how) {
  std::vector<Difference> changes;
  TRY(Compare(base, source, target.root(), scope, [&](Difference change) -> Result<> {
    changes.push_back(std::move(change));
    if (changes.size() <= kMaxMergedPaths) return {};
    return Fail(how.their_name, " has changed over ", kMaxMergedPaths,
                " paths; merge fewer at a time");
  }));
  OrderForWriting(changes);
  TreeMerger merger(target, source, scope, how);
  for (const Difference& change : changes) TRY(merger.Take(change));
  std::vector<Conflict> conflicts = std::move(merger).conflicts();
  std::ranges::sort(conflicts, {}, &Conflict::path);
  return conflicts;
}

}  // namespace ramet::changes
