// What to do next for a Sandbox that is one VM, as pure functions of what has been observed.
// vm.cc, moves.cc and reconciler.cc observe, and carry out what these decide.
#pragma once

#include <optional>
#include <string>

#include "operator/api/children.h"
#include "operator/nodes/husk_client.h"
#include "operator/reconcile/outcome.h"

namespace ramet::op {

struct VmObservation {
  // As it is stored.
  const Sandbox& sandbox;
  // With what this reconcile has changed so far.
  const Status& status;
  EffectiveSpec spec;
  // As the connected husk of status.node_name reports it. Null if it reports none.
  HuskClient::Cached<ObservedVm> observed;
  // An operation on the VM is under way.
  bool busy = false;
  // Its fork point has been saved to a node's disk, and so outlasts a husk.
  bool fork_point_saved = false;
  Clock::time_point now;
  kube::Time wall_time;
};

enum class VmAction {
  // Give the VM to a husk, and decide again.
  kLaunch,
  // It ended before it ran, for a reason that is waited out. Go back to Pending.
  kAbortStart,
  // The same, and now delete it, so that the next reconcile launches another.
  kDeleteAborted,
  // Only report the outcome: the VM is gone, has ended or is busy.
  kReport,

  // Before each of the rest, the VM's network rules and token are brought up to date.
  kAwaitStart,
  // Have the husk boot it again from its disks.
  kRestart,
  // Before each of the rest, so are its ports, and it is moved if its node is being drained.
  kNone,
  // Answer the rollback annotation, and once it has its answer decide again.
  kRollBack,
  kSuspend,
  // Have the husk suspend it if it has been idle for its idle timeout, or else say for how long.
  kSuspendIfIdle,
  kResume,
};

struct VmDecision {
  VmAction action;
  // What to report, unless the action fails.
  Outcome outcome = Reason::kUnchanged;
  std::optional<Clock::duration> requeue_after;
  // It is Suspended, even if the outcome is that it is being resumed.
  bool on_disk = false;
};

VmDecision DecideVm(const VmObservation& seen);

inline constexpr std::string_view kBootingAgain = "Booting it again from its disk.";
// Whether the restart annotation has a value that has had no answer.
bool WantsRestart(const Sandbox& sandbox, const Status& status);

// What the rollback annotation asks for, as status.rollback.request records it.
std::string RollbackRequestOf(const Sandbox& sandbox);

// For a sandbox that has a checkpoint policy and a checkpoint. Empty if it has been suspended since
// before that was taken.
std::optional<kube::Time> NextCheckpointTime(const VmObservation& seen);

// A VM that is to leave its node.
struct MoveObservation {
  // Another node that has a copy of the VM, or is at work on one.
  struct Peer {
    std::string name;
    bool busy = false;
    HuskClient::Cached<ObservedVm> copy;
  };

  const husk::Vm& vm;
  std::string node;
  std::optional<Peer> peer;
  // The best node that could take it, or empty.
  std::string target;
  // Otherwise the node lacks the room to resume it.
  bool draining = true;
  // How many of the node's VMs are busy or departing, and how many may be.
  size_t in_flight = 0;
  size_t most_in_flight = 4;
  // The stored status says Moving.
  bool announced = false;
  // The node has captured it, or is doing so, for a fork or a Branch whose status doesn't say so
  // yet. Were it to move, that could be captured again on the new node.
  bool unrecorded_capture = false;
};

enum class MoveAction {
  // No node can take it, so it goes on as if there were no drain.
  kNoTarget,
  // Too many others are moving, so it goes on likewise.
  kAwaitTurn,
  // Suspend it as departing, after which no request wakes it on this node.
  kDepart,
  // Have the target fetch it.
  kFetch,
  kAwaitPeer,
  // The peer has the same state, so name it in the status.
  kHandOver,
  // The peer's copy is from an earlier attempt.
  kDeleteStaleCopy,
};

struct MoveDecision {
  MoveAction action;
  Outcome outcome = Reason::kUnchanged;
};

MoveDecision DecideMove(const MoveObservation& seen);

struct ExpiryDecision {
  // Set if the Sandbox is to end now.
  std::optional<Outcome> outcome;
  // Otherwise when it is to, if ever.
  std::optional<kube::Time> due;
};

// For a group as well as for a VM. `group` is null unless a group is its controller.
ExpiryDecision DecideExpiry(const Sandbox& sandbox, const Sandbox* group, kube::Time now);

}  // namespace ramet::op
