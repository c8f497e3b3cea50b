// One pass over one Sandbox, and the steps that it is made of.
//
// A pass works from the object and from what the husks report, never from what an earlier pass
// did in memory, so the operator can die between any two lines.
#pragma once

#include <algorithm>
#include <optional>

#include "operator/cluster.h"
#include "operator/events.h"
#include "operator/nodes.h"
#include "operator/outcome.h"
#include "operator/tokens.h"

namespace ramet::op {

struct World {
  Cluster& cluster;
  Nodes& nodes;
  Tokens& tokens;
  Events& events;
};

// How soon to try again what nothing will bring news of, such as a missing Secret or a full node.
inline constexpr std::chrono::seconds kRecheck{2};

struct Pass {
  const World& world;
  // As it is stored.
  const Sandbox& sandbox;
  // What is to be stored.
  Status status = sandbox.status;
  const kube::Time now = std::chrono::system_clock::now();
  // When to come back even if nothing changes.
  std::optional<Clock::duration> again;

  void ComeBackIn(Clock::duration delay) { again = std::min(again.value_or(delay), delay); }

  // Comes back at `time`, if that is still ahead.
  bool Reached(std::optional<kube::Time> time) {
    if (time && now < *time) ComeBackIn(*time - now);
    return time && now >= *time;
  }

  Outcome WaitFor(const std::string& reason, std::string_view message,
                  std::chrono::minutes patience = kPatience) {
    ComeBackIn(kRecheck);
    return op::WaitFor(status, now, reason, message, patience);
  }
};

// In reconcile.cc. Runs a pass, stores its outcome, and returns when to come back.
Result<std::optional<Clock::duration>> Reconcile(const World& world, const Sandbox& sandbox);
// The node, if it is connected.
Step<NodePtr> Reach(Pass& pass, const std::string& node_name);

// In vm.cc, for a Sandbox without replicas.
Outcome ReconcileVm(Pass& pass);
// Every Secret that the spec names, with every key that it names.
Step<Secrets> ReadSecrets(Pass& pass);

// In fork_point.cc. Takes the Sandbox's own fork point unless it has been taken, and records it.
Step<> EnsureForkPoint(Pass& pass);
// The node that holds the recorded fork point, if VMs can still start from that.
Step<NodePtr> ReachForkPoint(Pass& pass);
// Records the fork point of the child's group as the child's.
Step<> JoinGroup(Pass& pass);

// In group.cc.
Outcome ReconcileGroup(Pass& pass);
// Sets the counts in the status. Returns the children, lowest index first.
std::vector<SandboxPtr> CountChildren(Pass& pass);
// Waits while another object has the name of one of the next `count` children.
Step<> CheckChildNames(Pass& pass, int64_t count);
Result<> DeleteChildren(const World& world, const std::vector<SandboxPtr>& children);

}  // namespace ramet::op
