// A Sandbox's life: its phases, what moves it between them, and what follows from each reason.
// lifecycle.cc has the two tables, and docs/lifecycle.md and docs/conditions.md repeat them.
//
//   Pending     No husk has its VM. For a group: it has no fork point yet.
//   Starting    A husk has accepted its VM.
//   Running     Its VM runs, or did when its node last answered.
//   Suspended   Its VM is on a node's disk.
//   Terminated  Its ttl has passed.
//   Failed      It has met a final reason.
//
// Only a restart leaves one of the last two, and nothing but Advance changes a phase.
#pragma once

#include <span>
#include <vector>

#include "operator/api/sandbox_status.h"
#include "operator/reconcile/verdict.h"

namespace ramet::op {

enum class Trigger {
  // A husk has accepted its VM. For a group: its fork point is recorded.
  kLaunched,
  // Its VM ended before anything ran in it, for a reason that is waited out.
  kStartAborted,
  kRunning,
  kSuspended,
  kExpired,
  kFailed,
  // Its user has asked for a restart from the disks that it has kept.
  kRevived,
};

struct Transition {
  Trigger trigger;
  std::vector<Phase> from;
  Phase to;
};

const std::vector<Transition>& SandboxTransitions();
const Rules& SandboxRules();

// Does nothing unless the present phase has a transition for that trigger.
void Advance(Trigger trigger, Status& status);

// Records the verdict of a reconcile: in the phase, the conditions, and the times of the first
// readiness and of the end.
void ApplyVerdict(const Verdict& verdict, int64_t generation, kube::Time now, Status& status);

}  // namespace ramet::op
