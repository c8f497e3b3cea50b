#include "operator/controller.h"

#include "operator/log.h"
#include "operator/sweep.h"

namespace ramet::op {
namespace {

// A worker spends its time waiting for the API server. Slow calls to husks don't take one.
constexpr int kWorkers = 32;
// No Sandbox has this key, as it has no slash.
constexpr const char* kSweepKey = "sweep";
// Goes before the key of a Branch. No namespace has a colon.
constexpr std::string_view kBranchMark = "branch:";

// Whether a pass has written this change, and so knows of it.
bool OnlyStatusChanged(const Sandbox& before, const Sandbox& after) {
  return before.status != after.status && before.generation == after.generation &&
         before.deleting == after.deleting && before.finalizers == after.finalizers &&
         before.owner_uid == after.owner_uid && before.rollback == after.rollback;
}

}  // namespace

Controller::Controller(const kube::Client& client, const std::string& lease_namespace, TlsFiles tls)
    : cluster_(client, {.on_sandbox = [this](const auto& before,
                                             const auto& after) { OnSandbox(before, after); },
                        .on_branch = [this](const auto& before,
                                            const auto& after) { OnBranch(before, after); },
                        .on_namespace_deleted = [this] { SweepSoon(); }}),
      nodes_(client, lease_namespace, std::move(tls),
             {.on_change = [this](const std::string& id) { OnUid(id); },
              .on_connection = [this] { OnConnection(); },
              .on_templates = [this] { SweepSoon(); }}),
      tokens_(client, [this](const std::string& uid) { OnUid(uid); }),
      keys_(client),
      events_(client) {}

Result<> Controller::Start(Deadline deadline) {
  TRY(cluster_.Start(deadline));
  TRY(tokens_.Start(deadline));
  TRY(keys_.Start(deadline));
  TRY(nodes_.Start(deadline));
  for (int i = 0; i < kWorkers; ++i) workers_.emplace_back([this] { Work(); });
  return {};
}

void Controller::OnSandbox(const SandboxPtr& before, const SandboxPtr& after) {
  const Sandbox& sandbox = after ? *after : *before;
  if (!before || !after || !OnlyStatusChanged(*before, *after)) queue_.Add(sandbox.key());
  if (!after) SweepSoon();
  for (const SandboxPtr& version : {before, after}) {
    if (version && !version->owner_name.empty()) {
      queue_.Add(kube::KeyOf(version->ns, version->owner_name));
    }
  }
  for (const SandboxPtr& fork : cluster_.WaitingFor(sandbox)) queue_.Add(fork->key());
  const bool edited = before && after && before->generation != after->generation;
  if (sandbox.is_group() && (sandbox.finished() || edited)) {
    for (const SandboxPtr& child : cluster_.OwnedBy(sandbox)) queue_.Add(child->key());
  }
}

void Controller::OnBranch(const BranchPtr& before, const BranchPtr& after) {
  const Branch& branch = after ? *after : *before;
  queue_.Add(Cat(kBranchMark, branch.key()));
  if (!after) SweepSoon();
  for (const SandboxPtr& sandbox : cluster_.WaitingFor(branch)) queue_.Add(sandbox->key());
}

void Controller::OnUid(const std::string& uid) {
  if (const SandboxPtr sandbox = cluster_.WithUid(uid)) {
    queue_.Add(sandbox->key());
  } else if (const BranchPtr branch = cluster_.BranchWithUid(uid)) {
    queue_.Add(Cat(kBranchMark, branch->key()));
  } else {
    SweepSoon();
  }
}

void Controller::OnConnection() {
  for (const SandboxPtr& sandbox : cluster_.All()) queue_.Add(sandbox->key());
  for (const BranchPtr& branch : cluster_.AllBranches())
    queue_.Add(Cat(kBranchMark, branch->key()));
  SweepSoon();
}

void Controller::SweepSoon() { queue_.AddAfter(kSweepKey, std::chrono::milliseconds(250)); }

void Controller::Work() {
  while (const std::optional<std::string> key = queue_.Next()) {
    if (const auto again = Process(*key)) {
      queue_.Forget(*key);
      if (const auto& delay = *again) queue_.AddAfter(*key, *delay);
    } else {
      // These two only mean that the cache was a moment behind.
      if (!kube::IsConflict(again.error()) && !kube::IsNotFound(again.error())) {
        LogWarning(Cat(*key, ": ", again.error().message));
      }
      queue_.Retry(*key);
    }
    queue_.Done(*key);
  }
}

Result<std::optional<Clock::duration>> Controller::Process(const std::string& key) {
  std::optional<Clock::duration> again;
  if (key == kSweepKey) {
    if (TRY(Sweep(world_))) again = kRecheck;
  } else if (key.starts_with(kBranchMark)) {
    const BranchPtr branch = cluster_.GetBranch(key.substr(kBranchMark.size()));
    if (branch) again = TRY(Reconcile(world_, *branch));
  } else if (const SandboxPtr sandbox = cluster_.Get(key)) {
    again = TRY(Reconcile(world_, *sandbox));
  }
  return again;
}

}  // namespace ramet::op
