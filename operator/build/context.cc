#include "operator/build/context.h"

namespace ramet::op {
namespace {

constexpr size_t kMaxLogBytes = size_t{64} << 10;
constexpr size_t kMaxLogEntries = 512;

// Every other reason stalls it, and it recovers if the cause goes.
constexpr Rule kBuildRules[] = {
    {Reason::kSaved, Disposition::kReady},

    {Reason::kBuilding, Disposition::kProgress},
    {Reason::kBuilderWaiting, Disposition::kProgress},
    {Reason::kSnapshotNotReady, Disposition::kProgress},
    {Reason::kAwaitingUpload, Disposition::kWait, std::chrono::minutes(60)},
    {Reason::kSourceNotFound, Disposition::kWait, std::chrono::minutes(5)},
    {Reason::kRetrying, Disposition::kRetry},
    {Reason::kUnchanged, Disposition::kNoChange},
};

}  // namespace

const Rules& BuildRules() {
  static constexpr Rules kRules{kBuildRules, Disposition::kStalled};
  return kRules;
}

void ApplyVerdict(const Verdict& verdict, int64_t generation, kube::Time now, BuildStatus& status) {
  SetConditions(verdict, {.generation = generation}, now, status);
}

void BuildContext::Log(std::string text) {
  std::vector<BuildStatus::LogEntry>& log = status.log;
  log.push_back({kube::FormatMicroTime(now), status.step, std::move(text)});
  size_t bytes = 0;
  for (const BuildStatus::LogEntry& entry : log) bytes += entry.text.size();
  while (bytes > kMaxLogBytes || log.size() > kMaxLogEntries) {
    bytes -= log.front().text.size();
    log.erase(log.begin());
    ++status.log_offset;
  }
}

Outcome BuildContext::Succeed(const std::string& branch) {
  status.branch = branch;
  if (status.finish_time.empty()) status.finish_time = kube::FormatMicroTime(now);
  status.output.reset();
  return {Reason::kSaved, Cat("Its template is Branch ", branch, ".")};
}

Outcome BuildContext::Fail(std::string message) {
  status.failure = std::move(message);
  if (status.finish_time.empty()) status.finish_time = kube::FormatMicroTime(now);
  status.output.reset();
  return {Reason::kBuildFailed, status.failure};
}

}  // namespace ramet::op
