// A snapshot as the husk holds it in memory.
#pragma once

#include <memory>
#include <set>
#include <vector>

#include "proto/husk.pb.h"
#include "proto/snapshot.pb.h"
#include "shim/store/extent_map.h"

namespace ramet::husk {

// Immutable. Its layers live as long as it does, or any VM that maps them.
struct Snapshot {
  snapshot::Snapshot state;
  // Its layers, read-only, and sockets to the VMMs that are still filling any of them.
  std::vector<Fd> fds;
  SnapshotMetadata metadata;

  // If it was loaded from disk: its claim on layers that other snapshots can then share, and what
  // --unsafe-skip-load-gate made the compatibility check overlook.
  std::vector<std::shared_ptr<const Fd>> loaded;
  std::string gate_warning;

  // Why it is being saved, which decides how much of the disk's reserves that may take.
  enum class Purpose { kBranch, kSuspension, kDeparture };
  Purpose purpose = Purpose::kBranch;

  std::vector<store::FileUsage> MemoryLayers() const {
    std::set<uint32_t> used(state.memory().layers().begin(), state.memory().layers().end());
    if (state.patch().starts_size() > 0) used.insert(state.patch().layer());
    std::vector<store::FileUsage> layers;
    for (uint32_t index = 0; const snapshot::Layer& layer : state.layers()) {
      if (used.contains(index++)) layers.push_back(store::UsageOf(fds[layer.fd()]));
    }
    return layers;
  }

  uint64_t MemoryBytes() const {
    uint64_t bytes = 0;
    for (const store::FileUsage& layer : MemoryLayers()) bytes += layer.bytes;
    return bytes;
  }
};
using SnapshotRef = std::shared_ptr<const Snapshot>;

}  // namespace ramet::husk
