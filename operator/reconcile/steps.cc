#include "operator/reconcile/steps.h"

#include <csignal>
#include <cstdlib>

namespace ramet::op {

Step<HuskClientPtr> RequireHusk(ReconcileContext& ctx, const std::string& node_name) {
  HuskClientPtr node = ctx.deps.nodes.Get(node_name);
  if (node->connected()) return node;
  if (const auto grace = node->lost_at() - Clock::now(); grace > Clock::duration::zero()) {
    ctx.RequeueAfter(grace);
    return Outcome(Reason::kUnchanged);
  }
  return Outcome(Reason::kNodeLost,
                 Cat("Node ", node_name, " doesn't answer. Check the node and its husk; this ",
                     "recovers if they come back with their memory."));
}

Result<bool> IsNodeDeleted(ReconcileContext& ctx, const std::string& node_name) {
  const HuskClientPtr node = ctx.deps.nodes.Get(node_name);
  if (node->connected() || Clock::now() < node->lost_at() || ctx.deps.nodes.Exists(node_name))
    return false;
  return ctx.deps.cluster.NodeIsGone(node_name);
}

Step<Secrets> ReadSecrets(ReconcileContext& ctx, const std::vector<SecretKey>& keys) {
  const std::string& ns = ctx.object.ns;
  Secrets secrets;
  for (const auto& [name, key] : keys) {
    if (!secrets.contains(name)) {
      Result<SecretData> data = ctx.deps.cluster.ReadSecret(ns, name);
      if (!data && kube::IsNotFound(data.error())) {
        return Outcome(Reason::kSecretNotFound,
                       Cat("There is no Secret ", name, " in namespace ", ns, "."));
      }
      if (!data && kube::IsForbidden(data.error()))
        return Outcome(Reason::kForbidden, data.error().message + ".");
      secrets[name] = TRY(std::move(data));
    }
    if (!secrets[name].contains(key)) {
      return Outcome(Reason::kSecretNotFound, Cat("Secret ", name, " has no key ", key, "."));
    }
  }
  return secrets;
}

Step<> CheckSecretGate(const std::string& source, bool holds_secrets,
                       const std::string& inheritance) {
  if (!holds_secrets || inheritance == "inherit") return {};
  return Outcome(Reason::kSecretInheritanceDenied,
                 Cat(source, " holds secrets, which a copy would have too. To allow that, delete ",
                     "this object and apply it with secretInheritance: inherit."));
}

// Should a rollback give the source secrets after this has passed, its husk refuses the capture.
Step<SandboxPtr> FindSource(ReconcileContext& ctx, const std::string& name,
                            const std::string& inheritance, bool disk_will_do) {
  const std::string& ns = ctx.object.ns;
  SandboxPtr source = ctx.deps.cluster.Get(ns, name);
  if (!source || source->deleting) {
    return Outcome(Reason::kSourceNotFound,
                   Cat("There is no Sandbox ", name, " in namespace ", ns, "."));
  }
  if (source->is_group()) {
    return Outcome(Reason::kSourceIsGroup,
                   Cat("Sandbox ", name, " is a group. Name one of its children."));
  }
  TRY(CheckSecretGate("Sandbox " + name, HoldsSecrets(*source), inheritance));
  const Status& status = source->status;
  if (disk_will_do && source->failed_with_disk()) return source;
  if (source->finished()) {
    // A husk that is reconnecting may yet list a capture that was taken before the source ended.
    if (!status.node_name.empty()) {
      const auto node = RequireHusk(ctx, status.node_name);
      if (!node && node.error().reason == Reason::kUnchanged) return node.error();
    }
    return Outcome(Reason::kSourceTerminated,
                   Cat("Sandbox ", name, " has ended (", ReadyReason(status),
                       "). Only one that is running or suspended can be copied."));
  }
  // A copy inherits the source's network rules, so an edit of those must be in force first.
  if (!IsUsable(status) || status.observed_generation != source->generation) {
    return Outcome(Reason::kSourceNotReady, Cat("Sandbox ", name, " isn't Ready yet."));
  }
  return source;
}

Step<> CheckBackoff(ReconcileContext& ctx, const HuskClient& node, const std::string& id,
                    const RetryPolicy& policy, std::string_view token) {
  const auto last = node.LastFailure(id, policy.operation, token);
  if (!last) return {};
  const Outcome failure = last->failure ? OutcomeOf(*last->failure) : last->failure.error();
  if (!policy.retries_final_failures && ctx.DispositionOf(failure) == Disposition::kFinal)
    return failure;
  // If the call itself broke, the husk may not have tried at all, so the next attempt comes sooner.
  const Backoff backoff = last->failure ? policy.backoff : Backoff{kPollInterval};
  const Clock::duration left = last->at + backoff.Delay(last->count) - Clock::now();
  if (left <= Clock::duration::zero()) return {};
  ctx.RequeueAfter(left);
  return failure;
}

void CrashIfAsked(std::string_view point) {
  static const char* const asked = secure_getenv("RAMET_CRASH_AT");
  if (asked != nullptr && asked == point) static_cast<void>(std::raise(SIGKILL));
}

}  // namespace ramet::op
