#include "operator/scheduling/placement.h"

#include <algorithm>

#include "lib/control/processor.h"

namespace ramet::op {
namespace {

// Empty if the node can be given work.
std::string WhyUnschedulable(const Nodes& nodes, const Sentinels& sentinels, const HuskClient& node,
                             const PlacementRequest& request) {
  if (!node.connected()) return "its husk doesn't answer";
  const husk::NodeCapacity capacity = node.capacity();
  if (!capacity.problem().empty()) return capacity.problem();
  if (nodes.IsCordoned(node.name()) || sentinels.IsDraining(node.name())) {
    return "it is cordoned";
  }
  if (!nodes.Matches(node.name(), request.selector)) return "it doesn't match nodeSelector";
  if (capacity.revision() < request.revision) return "its husk is too old for this, so upgrade it";
  return "";
}

// Empty if the guest fits.
std::string WhyTooLarge(const husk::NodeCapacity& capacity, const PlacementRequest& request) {
  if (request.memory_bytes > 0 && capacity.bytes() < ReservationFor(capacity, request.memory_bytes))
    return kTooLittleMemory;
  if (request.disk_bytes > 0 && capacity.disk_overcommit() > 0 &&
      static_cast<double>(capacity.disk_bytes()) * capacity.disk_overcommit() <
          static_cast<double>(request.disk_bytes)) {
    return "it has too little free disk";
  }
  return "";
}

}  // namespace

int64_t ReservationFor(const husk::NodeCapacity& capacity, uint64_t memory_bytes) {
  return static_cast<int64_t>(static_cast<double>(memory_bytes) /
                              std::max(capacity.overcommit(), 1.0));
}

Candidates RankNodes(const Nodes& nodes, const Sentinels& sentinels,
                     const PlacementRequest& request) {
  Candidates ranked;
  struct Candidate {
    Affinity affinity;
    int64_t available;
    HuskClientPtr node;
  };
  std::vector<Candidate> candidates;
  int64_t most_available = 0;
  bool some_fit = false;
  for (const HuskClientPtr& node : nodes.All()) {
    if (node->address().empty()) continue;
    const husk::NodeCapacity capacity = node->capacity();
    const Affinity affinity = request.affinity(*node);
    // What is in a node's memory has passed its load gate, or was made there.
    const std::string unfit =
        affinity < Affinity::kInMemory ? WhyUnfit(capacity.processor(), request.processor) : "";
    some_fit |= unfit.empty();
    std::string rejection =
        unfit.empty() ? WhyUnschedulable(nodes, sentinels, *node, request) : "its CPU " + unfit;
    if (rejection.empty() && affinity < Affinity::kRunningMember)
      rejection = WhyTooLarge(capacity, request);
    if (!rejection.empty()) {
      ++ranked.rejections[rejection];
      continue;
    }
    candidates.push_back({affinity, capacity.bytes(), node});
    most_available = std::max(most_available, capacity.bytes());
  }
  ranked.all_unfit = !some_fit && !ranked.rejections.empty();
  // Layers that may have to be loaded, which can take the guest's whole size, draw guests to a node
  // only while it has room for that, and isn't far fuller than another.
  const int64_t enough = std::max(static_cast<int64_t>(request.memory_bytes), most_available / 2);
  std::ranges::stable_sort(candidates, std::greater(), [&](const Candidate& each) {
    const bool counts = each.affinity >= Affinity::kInMemory || each.available >= enough;
    return std::pair(counts ? each.affinity : Affinity::kNone, each.available);
  });
  for (Candidate& each : candidates) ranked.nodes.push_back(std::move(each.node));
  return ranked;
}

std::string Candidates::Explain() const {
  if (rejections.empty()) return "No node has a husk. Check that ramet-husk runs.";
  constexpr size_t kMostBytes = 4096;
  std::string text = "No node can take it.";
  for (const auto& [why, count] : rejections) {
    if (text.size() < kMostBytes)
      text += Cat(" On ", count, count == 1 ? " node: " : " nodes: ", why, ".");
  }
  return text;
}

Affinity SnapshotAffinity(const HuskClient& node, const std::string& id) {
  const auto copy = node.FindBranch(id);
  if (copy && copy->state() == husk::Branch::READY) return Affinity::kOnDisk;
  return (copy && !copy->has_failure()) || node.Busy(id) ? Affinity::kPartial : Affinity::kNone;
}

}  // namespace ramet::op
