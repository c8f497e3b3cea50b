// One pass over one object, and the steps that it is made of.
//
// A pass works from the object and from what the husks report, never from what an earlier pass
// did in memory, so the operator can die between any two lines.
#pragma once

#include <algorithm>
#include <optional>

#include "operator/cluster.h"
#include "operator/events.h"
#include "operator/keys.h"
#include "operator/nodes.h"
#include "operator/outcome.h"
#include "operator/tokens.h"

namespace ramet::op {

struct World {
  Cluster& cluster;
  Nodes& nodes;
  Tokens& tokens;
  Keys& keys;
  Events& events;
};

// How soon to try again what nothing will bring news of, such as a missing Secret or a full node.
inline constexpr std::chrono::seconds kRecheck{2};

// What a pass over any kind has.
struct Visit {
  Visit(const World& world, const kube::Object& object) : world(world), object(object) {}
  virtual ~Visit() = default;

  // Of the status that is to be stored.
  virtual Standing& standing() = 0;

  const World& world;
  const kube::Object& object;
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
    return op::WaitFor(standing(), now, reason, message, patience);
  }
};

struct Pass final : Visit {
  Pass(const World& world, const Sandbox& sandbox) : Visit(world, sandbox), sandbox(sandbox) {}
  Standing& standing() override { return status; }

  // As it is stored.
  const Sandbox& sandbox;
  // What is to be stored.
  Status status = sandbox.status;
};

// In reconcile.cc. Runs a pass, stores its outcome, and returns when to come back.
Result<std::optional<Clock::duration>> Reconcile(const World& world, const Sandbox& sandbox);

// In steps.cc, for any kind. The node, if it is connected.
Step<NodePtr> Reach(Visit& visit, const std::string& node_name);
// The connected node with the most room.
Step<NodePtr> Place(Visit& visit);
// Every one of these Secrets, with every one of these keys.
Step<Secrets> ReadSecrets(Visit& visit, const std::vector<SecretKey>& keys);
// The secret gate. `source` is a kind and a name.
Step<> CheckGate(const std::string& source, bool holds_secrets, const std::string& inheritance);
// A Sandbox that can be captured now, and may be.
Step<SandboxPtr> FindSource(Visit& visit, const std::string& name, const std::string& inheritance);
// Passes if it is time for another attempt at a capture, which is one of the node's jobs.
Step<> CheckLastCapture(Visit& visit, const Node& node, std::string_view job);
// Posts an Event if the outcome is news.
void RecordVerdict(const Visit& visit, const char* kind, const Standing& before,
                   const Standing& after, const Outcome& outcome);

// In vm.cc, for a Sandbox without replicas.
Outcome ReconcileVm(Pass& pass);
// With all that the spec names read from its Secrets, and with no fork point or Branch yet.
Step<husk::StartRequest> PrepareStart(Pass& pass);

// In vm_changes.cc. Suspends, resumes or rolls back a VM that has started, as need be.
Outcome Tend(Pass& pass, Node& node, const Heard<husk::Vm>& heard);
// A sandbox's own, or else its group's.
struct Wishes {
  bool suspend = false;
  std::optional<Clock::duration> idle_timeout;
};
Wishes WishesOf(const World& world, const Sandbox& sandbox);
husk::ResumeRequest MakeResumeRequest(const World& world, const Sandbox& sandbox);

// In branch.cc. Runs a pass, stores its outcome, and returns when to come back.
Result<std::optional<Clock::duration>> Reconcile(const World& world, const Branch& branch);
// Brings a Branch from its registry to a node. It is final if no registry has it.
Outcome Pull(Visit& visit, const Branch& branch, Node& node);

// In from_branch.cc. Records the Branch that the spec names as the Sandbox's fork point.
Step<> PinBranch(Pass& pass);
// A node that has the Branch that has been recorded.
Step<NodePtr> ReachBranch(Pass& pass, const std::string& uid);
// `name` is for the VM's lineage.
husk::BranchSource MakeBranchSource(const Visit& visit, const std::string& uid,
                                    const std::string& name);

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
