// Which nodes could take a guest, best first. A husk has the last word on whether it has room.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "operator/nodes/nodes.h"
#include "operator/nodes/sentinels.h"

namespace ramet::op {

inline constexpr const char* kTooLittleMemory = "it has too little free memory";

// How much a node has already of what a guest starts from. Nodes that have more go first.
enum class Affinity {
  kNone,
  // A copy is on its way there, or the node has templates of the namespace.
  kPartial,
  kOnDisk,
  // The guest would share layers that are in the node's memory.
  kInMemory,
  // A pool's member runs there, ready to be claimed, so the guest needs no more room.
  kRunningMember,
};

struct PlacementRequest {
  // Of the guest, or zero for what only takes disk.
  uint64_t memory_bytes = 0;
  Labels selector;
  std::function<Affinity(const HuskClient&)> affinity = [](const HuskClient&) {
    return Affinity::kNone;
  };
  // Of all the guest's disks.
  uint64_t disk_bytes = 0;
  // The earliest whose husks do all that the guest needs.
  husk::Revision revision = husk::FIRST_RELEASE;
  // What the guest has seen, if it has booted already.
  husk::Processor processor;
};

struct Candidates {
  // Best first.
  std::vector<HuskClientPtr> nodes;
  // Why each of the other nodes won't do, and how many nodes each reason covers.
  std::map<std::string, int> rejections;
  // Whether there are nodes, and each is known to have a CPU that can't run the guest.
  bool all_unfit = false;

  // The rejections as sentences, for a condition's message.
  std::string Explain() const;
};

Candidates RankNodes(const Nodes& nodes, const Sentinels& sentinels,
                     const PlacementRequest& request);

// For a guest that starts from the Branch, or the saved fork point, with this id.
Affinity SnapshotAffinity(const HuskClient& node, const std::string& id);

// How much of a node's capacity a guest of that size reserves.
int64_t ReservationFor(const husk::NodeCapacity& capacity, uint64_t memory_bytes);

}  // namespace ramet::op
