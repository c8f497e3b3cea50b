// What one reconcile of one object has to work with.
//
// A reconcile works from the object and from what the husks report, never from what an earlier one
// left in memory, so the operator can die between any two lines.
#pragma once

#include <optional>

#include "operator/auth/keys.h"
#include "operator/auth/tokens.h"
#include "operator/cluster/cluster.h"
#include "operator/cluster/events.h"
#include "operator/cluster/services.h"
#include "operator/network/egress_secrets.h"
#include "operator/network/pods.h"
#include "operator/network/topology.h"
#include "operator/nodes/translate.h"
#include "operator/reconcile/verdict.h"
#include "operator/scheduling/placeholders.h"
#include "operator/scheduling/placement.h"
#include "operator/scheduling/quotas.h"

namespace ramet::op {

struct Dependencies {
  Cluster& cluster;
  Nodes& nodes;
  Tokens& tokens;
  Keys& keys;
  Events& events;
  Quotas& quotas;
  Sentinels& sentinels;
  Placeholders& placeholders;
  Services& services;
  Topology& topology;
  EgressSecrets& egress_secrets;
  Pods& pods;
};

// How soon to reconcile an object again even if nothing changes. Empty means only on a change.
using Requeue = std::optional<Clock::duration>;

// How often to check what no watch reports, such as a missing Secret or a full node.
inline constexpr std::chrono::seconds kPollInterval{2};

// Each kind derives from this, and adds its object and the status that is to be stored.
struct ReconcileContext {
  ReconcileContext(const Dependencies& deps, const kube::Object& object, const char* kind,
                   const Rules& rules)
      : deps(deps), object(object), kind(kind), rules(rules) {}

  // The soonest of the delays that are asked for wins.
  void RequeueAfter(Requeue delay);
  // If `time` is still ahead, it requeues for then. An empty one never passes.
  bool HasPassed(std::optional<kube::Time> time);

  Disposition DispositionOf(const Outcome& outcome) const {
    return rules.For(outcome.reason).disposition;
  }
  // As op::Judge, and requeues for a wait.
  Verdict Judge(Outcome outcome, CommonStatus& status);

  Candidates RankNodes(const PlacementRequest& request) const;

  void RecordEvent(bool warning, std::string reason, std::string note) const;
  // For a status that has just been stored, if Ready has a new reason that isn't mere progress.
  void RecordReadyEvent(const Verdict& verdict, const CommonStatus& before,
                        const CommonStatus& after) const;
  // Passes on the demand, and gives what the reconciler returns to the work queue.
  Result<Requeue> Finish(const Verdict& verdict) const;

  const Dependencies& deps;
  const kube::Object& object;
  const char* const kind;
  const Rules& rules;
  const kube::Time now = WallClock::now();
  Requeue requeue;
  // Set by a step that a new node would let go on.
  std::optional<Demand> demand;
};

}  // namespace ramet::op
