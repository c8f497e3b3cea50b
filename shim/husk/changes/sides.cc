#include "shim/husk/changes/sides.h"

#include "lib/base/random.h"
#include "shim/husk/sandbox/bundle.h"

namespace ramet::husk {
namespace {

// With no record, a husk that starts sweeps it away too.
std::shared_ptr<void> TemporaryFolder(Dependencies& deps, const Ref& ref) {
  return {&deps, [&deps, ref](void*) { deps.host.snapshots.RemoveFolder(ref); }};
}

Result<Sighting> Borrow(Dependencies& deps, const Side& side, const Keys& keys) {
  const Ref copy = WithId(side.ref(), side.loan().id());
  const Peer& peer = side.loan().peer();
  const std::shared_ptr<void> folder = TemporaryFolder(deps, copy);
  TRY(deps.host.transfers.Fetch(copy, peer, [](auto...) {}));
  Snapshot snapshot = TRY(deps.store.Load(copy, peer.manifest(), keys));
  Lineage lineage = TRY(deps.ancestors.Detach(side.ref(), snapshot));
  return Sighting{std::make_shared<const Snapshot>(std::move(snapshot)), std::move(lineage)};
}

}  // namespace

Result<Sighting> LookAt(Node& node, const Side& side, const Keys& keys) {
  if (side.has_loan()) return Borrow(node.deps(), side, keys);
  if (side.branch()) {
    BranchSource source;
    source.set_id(side.ref().id());
    *source.mutable_keys() = keys;
    return Sighting{TRY(node.branches().Loader(side.ref(), source)()).snapshot};
  }
  const std::shared_ptr<Guest> guest = node.Find(side.ref());
  if (!guest) return Error{"it is not on this node", ENOENT};
  return guest->Look(keys);
}

Result<> Lend(Node& node, const LendRequest& request,
              const std::function<void(const Loan&)>& lend) {
  Loan loan;
  loan.set_id("loan-" + Hex(TRY(RandomBytes(16))));
  const Ref copy = WithId(request.side().ref(), loan.id());
  const std::shared_ptr<void> folder = TemporaryFolder(node.deps(), copy);
  {
    const Sighting sighting = TRY(LookAt(node, request.side(), request.keys()));
    if (HasOnlyDisks(*sighting.snapshot)) return Fail("it has stopped on another node; restart it");
    Snapshot snapshot = TRY(CopyOf(*sighting.snapshot));
    TRY(Bundle(snapshot, DisksOf(sighting.lineage)));
    *loan.mutable_peer()->mutable_manifest() =
        TRY(node.deps().store.Save(copy, snapshot, request.keys(), [](auto...) {})).manifest;
  }
  lend(loan);
  return {};
}

std::shared_ptr<Ancestor> CommonAncestor(const Relative& first, const Relative& second) {
  const auto source = [](const auto& ancestor) { return ancestor->instant().source(); };
  if (const auto of_first = std::ranges::find(second.lineage, first.id, source);
      of_first != second.lineage.end()) {
    return *of_first;
  }
  for (const std::shared_ptr<Ancestor>& own : first.lineage) {
    if (source(own) == second.id) return own;
    const auto other = std::ranges::find(second.lineage, source(own), source);
    if (other == second.lineage.end()) continue;
    return (*other)->instant().at_unix_ns() < own->instant().at_unix_ns() ? *other : own;
  }
  return nullptr;
}

}  // namespace ramet::husk
