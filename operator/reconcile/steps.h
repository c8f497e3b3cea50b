// The steps that the reconcilers of Sandboxes and of Branches have in common. A step "passes" when
// it returns no outcome, and the reconcile goes on.
#pragma once

#include "lib/base/retry.h"
#include "operator/reconcile/context.h"

namespace ramet::op {

// The node's husk, if it is connected. Until kNodeGrace has passed, one that isn't changes nothing.
Step<HuskClientPtr> RequireHusk(ReconcileContext& ctx, const std::string& node_name);

// Whether the node is gone for good: its husk doesn't answer, and the API server confirms that its
// Node has been deleted.
Result<bool> IsNodeDeleted(ReconcileContext& ctx, const std::string& node_name);

// Every one of these Secrets, with every one of these keys.
Step<Secrets> ReadSecrets(ReconcileContext& ctx, const std::vector<SecretKey>& keys);

// The secret gate: what holds secrets is copied only if `inheritance` is "inherit". `source` is
// for the message, such as "Sandbox agent".
Step<> CheckSecretGate(const std::string& source, bool holds_secrets,
                       const std::string& inheritance);

// The Sandbox of that name, if it can be captured now and the secret gate allows that. With
// `disk_will_do`, also one that has failed and keeps its disk.
Step<SandboxPtr> FindSource(ReconcileContext& ctx, const std::string& name,
                            const std::string& inheritance, bool disk_will_do = false);

// Between attempts at a capture that took nothing. Each may hold up the source's workload.
inline constexpr Backoff kCaptureBackoff{kPollInterval, std::chrono::seconds(30)};

struct RetryPolicy {
  Operation operation;
  Backoff backoff;
  // If not, a failure that the kind's rules call final is never followed by another attempt.
  bool retries_final_failures = true;
};

// Passes if it is time for an attempt at the operation on `id`. Until then it gives the last
// attempt's failure, and requeues for the next. `token` is a rollback's.
Step<> CheckBackoff(ReconcileContext& ctx, const HuskClient& node, const std::string& id,
                    const RetryPolicy& policy, std::string_view token = "");

// Kills the operator if RAMET_CRASH_AT names this point, which lies between a call to a husk and
// the status that records it. Tests on real guests recover from that.
void CrashIfAsked(std::string_view point);

}  // namespace ramet::op
