// Getting hold of the sides of a diff or a merge, each at one instant.
#pragma once

#include "proto/comparer.pb.h"
#include "shim/husk/node/node.h"

namespace ramet::husk {

// From a VM or a Branch of this node's, or from the node that lends it.
Result<Sighting> LookAt(Node& node, const Side& side, const Keys& keys);

// Saves it, and calls `lend`. The copy is gone when that has returned.
Result<> Lend(Node& node, const LendRequest& request, const std::function<void(const Loan&)>& lend);

// A sandbox's UID and lineage.
struct Relative {
  const std::string& id;
  const Lineage& lineage;
};
// The latest instant that both descend from, or null. A sandbox descends from its own past.
std::shared_ptr<Ancestor> CommonAncestor(const Relative& first, const Relative& second);

}  // namespace ramet::husk
