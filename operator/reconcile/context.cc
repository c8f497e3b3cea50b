#include "operator/reconcile/context.h"

namespace ramet::op {

void ReconcileContext::RequeueAfter(Requeue delay) {
  if (delay && (!requeue || *delay < *requeue)) requeue = delay;
}

bool ReconcileContext::HasPassed(std::optional<kube::Time> time) {
  if (time && now < *time) RequeueAfter(*time - now);
  return time && now >= *time;
}

Verdict ReconcileContext::Judge(Outcome outcome, CommonStatus& status) {
  // An object that is overdue may have been forgotten, and may stay so for months.
  constexpr std::chrono::seconds kOverduePollInterval{15};
  Verdict verdict = op::Judge(rules, std::move(outcome), now, status);
  if (rules.For(verdict.reason).timeout.count() > 0)
    RequeueAfter(verdict.overdue ? kOverduePollInterval : kPollInterval);
  return verdict;
}

Candidates ReconcileContext::RankNodes(const PlacementRequest& request) const {
  return op::RankNodes(deps.nodes, deps.sentinels, request);
}

void ReconcileContext::RecordEvent(bool warning, std::string reason, std::string note) const {
  deps.events.Record(
      {object.ns, object.name, object.uid, warning, std::move(reason), std::move(note), kind});
}

void ReconcileContext::RecordReadyEvent(const Verdict& verdict, const CommonStatus& before,
                                        const CommonStatus& after) const {
  if (verdict.disposition == Disposition::kProgress) return;
  const bool same_reason = ReadyReason(after) == ReadyReason(before);
  // The attempts that interrupt a wait don't make it news again.
  if (!same_reason && after.waiting && after.waiting == before.waiting) return;
  if (same_reason && IsTrue(after, "Stalled") == IsTrue(before, "Stalled")) return;
  RecordEvent(!IsTrue(after, "Ready"), verdict.name, verdict.message);
}

Result<Requeue> ReconcileContext::Finish(const Verdict& verdict) const {
  deps.placeholders.Set(object.uid, demand);
  if (verdict.disposition == Disposition::kRetry) return Error{verdict.message};
  return requeue;
}

}  // namespace ramet::op
