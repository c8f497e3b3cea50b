#include "shim/store/changes/compare.h"

#include <algorithm>
#include <array>

#include "lib/paths/paths.h"
#include "shim/store/changes/suspects.h"

namespace ramet::changes {
namespace {

class Walk {
 public:
  Walk(Ext4& before, Ext4& after, Suspects suspects, const Scope& scope,
       const std::function<Result<>(Difference)>& take)
      : sides_{{{before}, {after}}}, suspects_(std::move(suspects)), scope_(scope), take_(take) {}

  Result<> From(const std::string& root) {
    pending_.push_back({root, {kRootInode, kRootInode}});
    while (!pending_.empty()) {
      const Place place = std::move(pending_.back());
      pending_.pop_back();
      if (scope_.Reaches(place.path)) TRY(Visit(place));
    }
    return {};
  }

 private:
  struct Side {
    Ext4& ext4;
    std::unordered_set<InodeNumber> entered;
  };
  // On each side, or zero.
  using Numbers = std::array<InodeNumber, 2>;
  struct Place {
    std::string path;
    Numbers inodes;
  };

  Result<> Visit(const Place& place) {
    if (place.path.size() > paths::kMaxBytes) {
      return Fail("a path in ", paths::Quote(place.path.substr(0, 100)), "... has more than ",
                  paths::kMaxBytes, " bytes");
    }
    File before = TRY(File::Of(sides_[0].ext4, place.inodes[0]));
    File after = TRY(File::Of(sides_[1].ext4, place.inodes[1]));
    const std::vector<Ext4::Entry> these = TRY(Enter(sides_[0], before));
    const std::vector<Ext4::Entry> those = TRY(Enter(sides_[1], after));
    Schedule(place.path, these, those);
    if (!scope_.Has(place.path)) return {};
    const bool same_contents = TRY(SameContents(before, after));
    if (same_contents && SameAttributes(before, after)) return {};
    return take_({place.path, std::move(before), std::move(after), !same_contents});
  }

  static Result<std::vector<Ext4::Entry>> Enter(Side& side, const File& file) {
    if (!file.is_directory()) return std::vector<Ext4::Entry>();
    if (!side.entered.insert(file.inode.number()).second) {
      return side.ext4.Corrupt("a directory is in two places, or within itself");
    }
    return side.ext4.List(file.inode.number());
  }

  // From the last name to the first.
  void Schedule(const std::string& directory, const std::vector<Ext4::Entry>& these,
                const std::vector<Ext4::Entry>& those) {
    auto one = these.rbegin(), other = those.rbegin();
    while (one != these.rend() || other != those.rend()) {
      const int order = one == these.rend()     ? -1
                        : other == those.rend() ? 1
                                                : one->name.compare(other->name);
      const std::string& name = order < 0 ? other->name : one->name;
      const Numbers inodes{order < 0 ? 0 : (one++)->inode, order > 0 ? 0 : (other++)->inode};
      if (inodes[0] != inodes[1] || suspects_.Has(inodes[0])) {
        pending_.push_back({paths::Join(directory, name), inodes});
      }
    }
  }

  std::array<Side, 2> sides_;
  const Suspects suspects_;
  const Scope& scope_;
  const std::function<Result<>(Difference)>& take_;
  std::vector<Place> pending_;
};

}  // namespace

Result<> Compare(Ext4& before, Ext4& after, const std::string& root, const Scope& scope,
                 const std::function<Result<>(Difference)>& take) {
  if (!scope.Reaches(root)) return {};
  return Walk(before, after, TRY(Suspects::Find(before, after)), scope, take).From(root);
}

void OrderForWriting(std::vector<Difference>& differences) {
  const auto rest = std::ranges::stable_partition(differences, [](const Difference& each) {
    return !each.after.exists() || (each.before.is_directory() && !each.after.is_directory());
  });
  std::reverse(differences.begin(), rest.begin());
}

}  // namespace ramet::changes
