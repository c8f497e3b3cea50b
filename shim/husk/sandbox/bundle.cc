#include "shim/husk/sandbox/bundle.h"

#include "shim/husk/base/failure.h"

namespace ramet::husk {
namespace {

using DiskList = google::protobuf::RepeatedPtrField<snapshot::Disk>;

// Well within what a manifest can list, and a message carry.
constexpr int kMaxBundledLayers = 200;

// Gives `to` the layers that `disks` use of `from`, unless it has them, and returns those disks as
// `to` numbers its layers.
Result<DiskList> Graft(const Snapshot& from, DiskList disks, Snapshot& to) {
  std::map<std::string, uint32_t> indexes;
  for (uint32_t index = 0; const snapshot::Layer& layer : to.state.layers()) {
    indexes.emplace(layer.id(), index++);
  }
  const auto renumber = [&](uint32_t index) -> Result<uint32_t> {
    if (std::cmp_greater_equal(index, from.state.layers_size())) {
      return Because(Failure::SNAPSHOT_CORRUPT, "an ancestor has a layer that doesn't exist");
    }
    const snapshot::Layer& layer = from.state.layers(static_cast<int>(index));
    const auto [known, added] = indexes.try_emplace(layer.id(), to.state.layers_size());
    if (added) {
      Fd file = TRY(Duplicate(from.fds.at(layer.fd()).get()));
      (*to.state.add_layers() = layer).set_fd(to.fds.size());
      to.fds.push_back(std::move(file));
      if (index < from.loaded.size()) to.loaded.push_back(from.loaded[index]);
    }
    return known->second;
  };
  for (snapshot::Disk& disk : disks) {
    disk.set_base(TRY(renumber(disk.base())));
    for (uint32_t& layer : *disk.mutable_map()->mutable_layers()) layer = TRY(renumber(layer));
  }
  return disks;
}

}  // namespace

Result<Snapshot> CopyOf(const Snapshot& snapshot) {
  Snapshot copy{.state = snapshot.state, .metadata = snapshot.metadata, .loaded = snapshot.loaded};
  for (const Fd& fd : snapshot.fds) copy.fds.push_back(TRY(Duplicate(fd.get())));
  return copy;
}

Result<> Bundle(Snapshot& snapshot, const std::vector<SnapshotRef>& ancestors) {
  snapshot::Snapshot& state = snapshot.state;
  const int own_layers = state.layers_size();
  state.clear_ancestors();
  for (const SnapshotRef& each : ancestors) {
    if (state.layers_size() + each->state.layers_size() > kMaxBundledLayers) break;
    DiskList disks = TRY(Graft(*each, each->state.disks(), snapshot));
    snapshot::Ancestor& ancestor = *state.add_ancestors();
    *ancestor.mutable_instant() = each->state.instant();
    *ancestor.mutable_disks() = std::move(disks);
  }
  state.set_ancestors_layers(state.layers_size() - own_layers);
  return {};
}

Result<std::vector<SnapshotRef>> Unbundle(Snapshot& snapshot) {
  snapshot::Snapshot& state = snapshot.state;
  std::vector<SnapshotRef> ancestors;
  for (const snapshot::Ancestor& each : state.ancestors()) {
    if (ancestors.size() == kMaxAncestors) break;
    Snapshot ancestor{.metadata = snapshot.metadata};
    *ancestor.state.mutable_instant() = each.instant();
    *ancestor.state.mutable_disks() = TRY(Graft(snapshot, each.disks(), ancestor));
    ancestors.push_back(std::make_shared<const Snapshot>(std::move(ancestor)));
  }
  state.clear_ancestors();
  // A loaded snapshot has its descriptors in the order of its layers.
  for (uint32_t left = state.ancestors_layers(); left > 0 && !snapshot.loaded.empty(); --left) {
    state.mutable_layers()->RemoveLast();
    snapshot.fds.pop_back();
    snapshot.loaded.pop_back();
  }
  state.clear_ancestors_layers();
  return ancestors;
}

}  // namespace ramet::husk
