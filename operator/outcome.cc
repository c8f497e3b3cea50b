#include "operator/outcome.h"

#include <algorithm>

namespace ramet::op {
namespace {

void Set(Status& status, const std::string& type, bool holds, const Outcome& why, kube::Time now) {
  auto condition = std::ranges::find(status.conditions, type, &Condition::type);
  if (condition == status.conditions.end()) {
    condition = status.conditions.insert(condition, {.type = type});
  }
  if (const char* value = holds ? "True" : "False"; condition->status != value) {
    condition->status = value;
    condition->last_transition_time = kube::FormatTime(now);
  }
  condition->reason = why.reason;
  condition->message = why.message;
}

// For the conditions that are present only while they hold, as kstatus recommends.
void SetOrRemove(Status& status, const std::string& type, bool holds, const Outcome& why,
                 kube::Time now) {
  if (holds) {
    Set(status, type, true, why, now);
  } else {
    std::erase_if(status.conditions, [&](const Condition& other) { return other.type == type; });
  }
}

void SetVerdict(const Outcome& outcome, kube::Time now, Status& status) {
  const Outcome::Kind kind = outcome.kind;
  // An expired sandbox is as its spec asks, and kstatus calls nothing healthy that isn't Ready.
  const bool ready = kind == Outcome::kReady || kind == Outcome::kExpired;
  const bool failed = kind == Outcome::kFailed || kind == Outcome::kRejected;
  const bool stalled = failed || kind == Outcome::kDegraded;
  Set(status, "Ready", ready, outcome, now);
  SetOrRemove(status, "Reconciling", !ready && !stalled, outcome, now);
  SetOrRemove(status, "Stalled", stalled, outcome, now);
  SetOrRemove(status, "Rejected", kind == Outcome::kRejected, outcome, now);

  if (ready || stalled) status.waiting.reset();
  if (failed) status.phase = Phase::kFailed;
  if (kind == Outcome::kExpired) status.phase = Phase::kTerminated;
  if (kind == Outcome::kReady) {
    status.phase = Phase::kRunning;
    if (status.ready_time.empty()) status.ready_time = kube::FormatMicroTime(now);
  }
}

}  // namespace

Outcome WaitFor(Status& status, kube::Time now, const std::string& reason, std::string_view message,
                std::chrono::minutes patience) {
  if (!status.waiting || status.waiting->reason != reason) {
    status.waiting = Waiting{.reason = reason, .until = kube::FormatTime(now + patience)};
  }
  const std::string& until = status.waiting->until;
  if (const auto deadline = kube::ParseTime(until); deadline && now < *deadline) {
    return {Outcome::kWait, reason, Cat(message, " Waiting until ", until, ".")};
  }
  return {Outcome::kFailed, reason, Cat(message, " The wait ended at ", until, ".")};
}

void Summarize(const Outcome& outcome, int64_t generation, kube::Time now, Status& status) {
  if (outcome.kind == Outcome::kRetry) {
    Set(status, "Reconciling", true, outcome, now);
    if (FindCondition(status, "Ready") == nullptr) Set(status, "Ready", false, outcome, now);
  } else if (outcome.kind != Outcome::kUnchanged) {
    SetVerdict(outcome, now, status);
    status.observed_generation = generation;
  }
  if (status.phase >= Phase::kTerminated) status.observed_generation = generation;
  if (status.fork_point && status.fork_point->holds_secrets) {
    Set(status, "SecretsInherited", true,
        {Outcome::kReady, "ExplicitOptIn",
         "The source held secrets, and secretInheritance: inherit let this fork copy them."},
        now);
  }
  for (Condition& condition : status.conditions) {
    condition.observed_generation = std::max<int64_t>(status.observed_generation, 0);
  }
}

const Condition* FindCondition(const Status& status, std::string_view type) {
  const auto found = std::ranges::find(status.conditions, type, &Condition::type);
  return found == status.conditions.end() ? nullptr : &*found;
}

bool IsTrue(const Status& status, std::string_view type) {
  const Condition* condition = FindCondition(status, type);
  return condition != nullptr && condition->status == "True";
}

std::string_view ReadyReason(const Status& status) {
  const Condition* ready = FindCondition(status, "Ready");
  return ready == nullptr ? std::string_view() : ready->reason;
}

std::optional<kube::Time> EndOf(std::string_view start, std::string_view duration) {
  if (start.empty() || duration.empty()) return std::nullopt;
  const auto from = kube::ParseTime(start);
  const auto span = kube::ParseDuration(duration);
  if (!from || !span) return std::nullopt;
  return *from + *span;
}

}  // namespace ramet::op
