#include "shim/husk/changes/compare.h"

#include "lib/paths/paths.h"
#include "shim/husk/base/validation.h"
#include "shim/store/image_format.h"

namespace ramet::husk {
namespace {

// A target and sixteen sources.
constexpr int kMaxSides = 17;

// One side, once its memory has been let go.
struct Party {
  Tree tree;
  Lineage lineage;
};

Result<Party> Read(Node& node, const Side& side, const Keys& keys) {
  const auto read = [&]() -> Result<Party> {
    Sighting sighting = TRY(LookAt(node, side, keys));
    SnapshotRef disks = TRY(node.deps().flusher.Flush(side.ref().ns(), sighting.snapshot));
    return Party{{side.name(), std::move(disks)}, std::move(sighting.lineage)};
  };
  return read().In(side.name());
}

Result<Tree> TreeOf(Ancestor& ancestor, const std::string& fork) {
  const std::string name = fork + "'s fork point";
  SnapshotRef disks = TRY(ancestor.Disks().In(name));
  return Tree{name, std::move(disks)};
}

Result<std::vector<Tree>> TreesOfDiff(const std::vector<Party>& parties) {
  const auto& [tree, lineage] = parties.back();
  if (parties.size() == 2) return std::vector{parties[0].tree, tree};
  if (lineage.empty()) {
    return Fail(tree.name, " is not a fork, or has lost its fork point; ",
                "name a sandbox or a Branch to compare it with");
  }
  const Tree before = TRY(TreeOf(*lineage[0], tree.name));
  return std::vector{before, tree};
}

Result<std::vector<Tree>> TreesOfMerge(const CompareRequest& request,
                                       const std::vector<Party>& parties) {
  const Relative target{request.sides(0).ref().id(), parties[0].lineage};
  std::vector trees{parties[0].tree};
  for (int i = 1; i < request.sides_size(); ++i) {
    const auto& [tree, lineage] = parties[i];
    if (tree.disks->metadata.holds_secrets() && !request.inherit_secrets()) {
      return Fail(tree.name, " holds secrets, and ", trees[0].name,
                  " would too; the merge must say that it inherits them");
    }
    const auto common = CommonAncestor({request.sides(i).ref().id(), lineage}, target);
    if (!common) {
      return Fail(tree.name, " and ", trees[0].name, " have no fork point in common");
    }
    trees.push_back(TRY(TreeOf(*common, tree.name)));
    trees.push_back(tree);
  }
  return trees;
}

Result<> RunMerge(Node& node, const CompareRequest& request, const std::vector<Tree>& trees,
                  const TakeEvent& take) {
  const std::shared_ptr<Guest> target = node.Find(request.sides(0).ref());
  if (!target) return Error{trees[0].name + " is not on this node", ENOENT};
  const bool secrets = std::ranges::any_of(
      trees, [](const Tree& tree) { return tree.disks->metadata.holds_secrets(); });
  std::optional<Delivery> delivery;
  const auto deliver = [&](const agent::Piece& piece) -> Result<> {
    if (!delivery) delivery = TRY(Delivery::Begin(target, request, secrets));
    return delivery->Send(piece);
  };
  TRY(RunDiffer(node.deps().options.images, request.query(), trees, [&](const auto& event) {
    return event.has_piece() ? deliver(event.piece()).In(trees[0].name) : take(event);
  }));
  if (!delivery) return {};
  TRY(delivery->AwaitHelper().In(trees[0].name));
  // The last moment at which a caller that has gone calls it off.
  changes::Event staged;
  staged.mutable_staged();
  TRY(take(staged));
  TRY(delivery->Commit(request.query().merge().force()).In(trees[0].name));
  changes::Event merged;
  merged.mutable_merged();
  (void)take(merged);
  return {};
}

}  // namespace

Result<> Validate(const Side& side) {
  if (side.has_loan()) {
    TRY(Validate(WithId(side.ref(), side.loan().id())));
    // Its folder is removed afterwards, so it mustn't be any object's.
    if (!side.loan().id().starts_with("loan-") ||
        !store::IsDigest(side.loan().peer().manifest().digest())) {
      return Fail("the loan is malformed");
    }
  }
  return Validate(side.ref());
}

Result<> Validate(const CompareRequest& request) {
  const bool merge = request.query().has_merge();
  if (merge && (request.sides_size() < 2 || request.sides_size() > kMaxSides)) {
    return Fail("a merge takes 1 to ", kMaxSides - 1, " sources");
  }
  if (!merge && (request.sides().empty() || request.sides_size() > 2)) {
    return Fail("a diff has one side or two");
  }
  for (const Side& side : request.sides()) {
    TRY(Validate(side));
    if (side.ref().ns() != request.sides(0).ref().ns()) return Fail("it spans two namespaces");
    if (merge && side.branch()) return Fail("a merge takes sandboxes, and not Branches");
  }
  if (!std::ranges::all_of(request.query().paths(), paths::IsClean)) {
    return Fail("a path is malformed");
  }
  return {};
}

Result<> Compare(Node& node, const CompareRequest& request, const TakeEvent& take) {
  const bool merge = request.query().has_merge();
  // From the last, so that a merge's target has the least time in which to change.
  std::vector<Party> parties(request.sides_size());
  for (int i = request.sides_size() - 1; i >= 0; --i) {
    TRY(take({}));
    parties[i] = TRY(Read(node, request.sides(i), request.keys()));
  }
  if (merge) return RunMerge(node, request, TRY(TreesOfMerge(request, parties)), take);
  return RunDiffer(node.deps().options.images, request.query(), TRY(TreesOfDiff(parties)), take);
}

}  // namespace ramet::husk
