#include "operator/controller/controller.h"

#include <shared_mutex>

#include "lib/base/log.h"
#include "operator/branch/reconciler.h"
#include "operator/build/reconciler.h"
#include "operator/controller/sweep.h"
#include "operator/pool/reconciler.h"
#include "operator/sandbox/reconciler.h"

namespace ramet::op {
namespace {

// No Sandbox has these keys, as they have no slash.
constexpr const char* kTakeOverKey = "take-over";
constexpr const char* kAllKey = "all";
constexpr const char* kSweepKey = "sweep";
constexpr const char* kSentinelsKey = "sentinels";
constexpr const char* kPlaceholdersKey = "placeholders";
constexpr const char* kNodesKey = "nodes";
constexpr const char* kBuildCacheKey = "build-cache";
// These go before the keys of the other kinds. No namespace has a colon.
constexpr std::string_view kBranchPrefix = "branch:";
constexpr std::string_view kPoolPrefix = "pool:";
constexpr std::string_view kBuildPrefix = "build:";
constexpr std::string_view kNodePrefix = "node:";
// For work that many changes bring on, and that nobody is waiting for.
constexpr std::chrono::milliseconds kDebounce{250};
// So that a group's children are counted together, and a new leader has seen what waits.
constexpr std::chrono::seconds kPlaceholderDelay{1};
constexpr std::chrono::seconds kLongestRetry{30};
constexpr std::chrono::minutes kRelistTimeout{10};

// Whether this change only says that a reconcile has failed. That is retried with a back-off.
bool OnlyRecordsARetry(const Sandbox& before, const Sandbox& after) {
  const Condition* reconciling = FindCondition(after.status, "Reconciling");
  return reconciling != nullptr && reconciling->reason == "Retrying" &&
         before.status != after.status && before.generation == after.generation &&
         before.deleting == after.deleting && before.finalizers == after.finalizers &&
         before.owner_uid == after.owner_uid && before.rollback == after.rollback &&
         before.restart == after.restart;
}

}  // namespace

Controller::Controller(const kube::Client& client, const Options& options, Dialer dialer)
    : build_cache_(options.build_cache),
      queue_(options.workers),
      cluster_(client, {.on_sandbox = std::bind_front(&Controller::OnSandbox, this),
                        .on_branch = std::bind_front(&Controller::OnBranch, this),
                        .on_pool = std::bind_front(&Controller::OnPool, this),
                        .on_build = std::bind_front(&Controller::OnBuild, this),
                        .on_namespace_deleted = [this] { SweepSoon(); },
                        .on_namespace_annotations = [this] { topology_.Invalidate(); }}),
      nodes_(client, options.lease_namespace, std::move(dialer),
             {.on_change =
                  [this](const std::string& id) {
                    OnUid(id);
                    queue_.AddAfter(kSentinelsKey, kDebounce);
                  },
              // Once for the many nodes that connect together.
              .on_connection = [this] { queue_.AddAfter(kAllKey, kDebounce); },
              .on_templates = [this] { SweepSoon(); },
              .term = [this] { return Term(); },
              .on_ranges = [this] { topology_.Invalidate(); },
              .on_node = [this] { EnqueueAll(); }}),
      tokens_(client, [this](const std::string& uid) { OnUid(uid); }),
      keys_(client),
      events_(client),
      quotas_(cluster_, nodes_, options.limits),
      sentinels_(client, options.lease_namespace, options.sentinels, nodes_,
                 [this](bool drain) {
                   drain ? EnqueueAll() : queue_.AddAfter(kSentinelsKey, kDebounce);
                   queue_.AddAfter(kPlaceholdersKey, kPlaceholderDelay);
                 }),
      placeholders_(client, {kube::kLeases, options.lease_namespace, kLeaderLease},
                    options.sentinels.image, options.husk_scheduling, nodes_, sentinels_,
                    [this] { queue_.AddAfter(kPlaceholdersKey, kPlaceholderDelay); }),
      services_(client, [this](const std::string& uid) { OnUid(uid); }),
      topology_(client, cluster_, nodes_, options.egress_limit, [this] { queue_.Add(kNodesKey); }),
      egress_secrets_(client, cluster_, std::bind_front(&Controller::OnSecret, this)),
      pods_(client, std::bind_front(&Controller::OnPods, this)),
      election_(client, {kube::kLeases, options.lease_namespace, kLeaderLease}, options.identity,
                {.on_elected =
                     [this] {
                       LogInfo("this replica leads");
                       queue_.Add(kTakeOverKey);
                     },
                 .on_error = LogError}) {}

Result<> Controller::Start(Deadline deadline) {
  TRY(cluster_.Start(deadline));
  TRY(tokens_.Start(deadline));
  TRY(keys_.Start(deadline));
  TRY(services_.Start(deadline));
  TRY(sentinels_.Start(deadline));
  TRY(placeholders_.Start(deadline));
  TRY(nodes_.Start(deadline));
  TRY(topology_.Start(deadline));
  TRY(egress_secrets_.Start(deadline));
  election_.Start();
  for (size_t i = 0; i < queue_.workers(); ++i) Detach([this] { Work(); });
  return {};
}

void Controller::OnSandbox(const SandboxPtr& before, const SandboxPtr& after) {
  const Sandbox& sandbox = after ? *after : *before;
  // A new status is reconciled too: some steps can only be taken once their reason is stored, and
  // the write may be an earlier leader's that has arrived late.
  if (before && after && OnlyRecordsARetry(*before, *after)) {
    queue_.AddAfter(sandbox.key(), kLongestRetry);
  } else {
    queue_.Add(sandbox.key());
  }
  after ? SweepIfCopied(after->uid) : SweepSoon();
  if (!after) placeholders_.Set(sandbox.uid, {});
  OnOwned(sandbox);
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
  queue_.Add(Cat(kBranchPrefix, branch.key()));
  if (!after) {
    SweepSoon();
    placeholders_.Set(branch.uid, {});
  }
  OnOwned(branch);
  // A checkpoint's owner is a Sandbox.
  if (const SandboxPtr owner = cluster_.SandboxWithUid(branch.owner_uid)) queue_.Add(owner->key());
  for (const SandboxPtr& sandbox : cluster_.WaitingFor(branch)) queue_.Add(sandbox->key());
  if (branch.Label(kStepLabel).empty()) return;
  for (const BuildPtr& build : cluster_.BuildsWith(branch))
    queue_.Add(Cat(kBuildPrefix, build->key()));
  const std::string builder = branch.spec.source.from_sandbox.value_or(Named{}).name;
  if (const SandboxPtr found = cluster_.Get(branch.ns, builder)) OnOwned(*found);
  queue_.AddAfter(kBuildCacheKey, kLongestRetry);
}

void Controller::OnPool(const PoolPtr& before, const PoolPtr& after) {
  const Pool& pool = after ? *after : *before;
  queue_.Add(Cat(kPoolPrefix, pool.key()));
  if (!after) SweepSoon();
  if (before && after && before->status.branch == after->status.branch) return;
  for (const SandboxPtr& claim : cluster_.WaitingFor(pool)) queue_.Add(claim->key());
}

void Controller::OnBuild(const BuildPtr& before, const BuildPtr& after) {
  const Build& build = after ? *after : *before;
  // A step that keeps printing changes its status at each reconcile, and asks for the next itself.
  const bool only_logs = before && after && before->generation == after->generation &&
                         before->status.log != after->status.log && !after->finished();
  if (!only_logs) queue_.Add(Cat(kBuildPrefix, build.key()));
  queue_.AddAfter(kBuildCacheKey, kLongestRetry);
  if (before && after && before->status.branch == after->status.branch) return;
  for (const SandboxPtr& sandbox : cluster_.WaitingFor(build)) queue_.Add(sandbox->key());
  for (const PoolPtr& pool : cluster_.AllPools()) {
    if (pool->ns == build.ns && pool->builder.source.from_build == Named{build.name})
      queue_.Add(Cat(kPoolPrefix, pool->key()));
  }
}

void Controller::OnOwned(const kube::Object& object) {
  if (const BuildPtr build = cluster_.BuildWithUid(object.owner_uid)) {
    queue_.Add(Cat(kBuildPrefix, build->key()));
  }
  if (const PoolPtr pool = cluster_.PoolWithUid(object.owner_uid)) {
    queue_.Add(Cat(kPoolPrefix, pool->key()));
  }
}

void Controller::OnUid(const std::string& uid) {
  if (const SandboxPtr sandbox = cluster_.SandboxWithUid(uid)) {
    queue_.Add(sandbox->key());
    SweepIfCopied(uid);
  } else if (const BranchPtr branch = cluster_.BranchWithUid(uid)) {
    queue_.Add(Cat(kBranchPrefix, branch->key()));
  } else if (const PoolPtr pool = cluster_.PoolWithUid(uid)) {
    queue_.AddAfter(Cat(kPoolPrefix, pool->key()), kDebounce);
  } else if (const BuildPtr build = cluster_.BuildWithUid(uid)) {
    queue_.Add(Cat(kBuildPrefix, build->key()));
  } else {
    SweepSoon();
  }
}

void Controller::OnSecret(const std::string& ns, const std::string& name) {
  for (const HuskClientPtr& node : nodes_.All()) {
    for (const HuskClient::Inventory held = node->List(); const auto& observed : held.vms) {
      const husk::Vm& vm = observed->vm;
      if (vm.ref().ns() == ns &&
          std::ranges::count(vm.headers(), name, &husk::Egress::Header::secret) > 0)
        OnUid(vm.ref().id());
    }
  }
}

void Controller::OnPods(const std::string& ns) {
  for (const SandboxPtr& sandbox : cluster_.OpenTo(ns)) {
    queue_.AddAfter(sandbox->key(), kDebounce);
    for (const SandboxPtr& child : cluster_.OwnedBy(*sandbox))
      queue_.AddAfter(child->key(), kDebounce);
  }
}

void Controller::EnqueueNodes() {
  for (const HuskClientPtr& node : nodes_.All()) queue_.Add(Cat(kNodePrefix, node->name()));
}

void Controller::EnqueueAll() {
  queue_.Add(kNodesKey);
  for (const SandboxPtr& sandbox : cluster_.All()) queue_.Add(sandbox->key());
  for (const BranchPtr& branch : cluster_.AllBranches())
    queue_.Add(Cat(kBranchPrefix, branch->key()));
  for (const PoolPtr& pool : cluster_.AllPools()) queue_.Add(Cat(kPoolPrefix, pool->key()));
  for (const BuildPtr& build : cluster_.AllBuilds()) queue_.Add(Cat(kBuildPrefix, build->key()));
  queue_.Add(kBuildCacheKey);
  queue_.Add(kSentinelsKey);
  queue_.AddAfter(kPlaceholdersKey, kPlaceholderDelay);
  SweepSoon();
}

void Controller::SweepSoon() {
  sweep_is_due_ = true;
  queue_.AddAfter(kSweepKey, kDebounce);
}

void Controller::SweepIfCopied(const std::string& uid) {
  if (sweep_is_due_) return;
  const auto has_its_vm = [&](const HuskClientPtr& node) { return node->FindVm(uid) != nullptr; };
  if (std::ranges::count_if(nodes_.All(), has_its_vm) > 1) SweepSoon();
}

Result<> Controller::TakeOver() {
  const uint64_t term = election_.term();
  {
    const std::scoped_lock alone(reconciling_);
    if (!election_.leading()) return {};
    const Deadline deadline = After(kRelistTimeout);
    TRY(cluster_.Start(deadline));
    TRY(keys_.Start(deadline));
    taken_over_ = term;
    nodes_.Reconnect();
  }
  EnqueueAll();
  return {};
}

uint64_t Controller::Term() const {
  const uint64_t term = taken_over_;
  return election_.leading() && election_.term() == term ? term : 0;
}

void Controller::Work() {
  while (const std::optional<std::string> key = queue_.Next()) {
    if (const auto requeue = Process(*key)) {
      queue_.Forget(*key);
      if (const auto& delay = *requeue) queue_.AddAfter(*key, *delay);
    } else {
      // These two only mean that the cache was a moment behind.
      if (!kube::IsConflict(requeue.error()) && !kube::IsNotFound(requeue.error())) {
        LogWarning(Cat(*key, ": ", requeue.error().message));
      }
      queue_.Retry(*key);
    }
    queue_.Done(*key);
  }
}

Result<Requeue> Controller::Process(const std::string& key) {
  Requeue requeue;
  if (key == kTakeOverKey) {
    TRY(TakeOver());
    return requeue;
  }
  const std::shared_lock reconciling(reconciling_);
  // The key can be dropped, since a replica enqueues everything when it comes to lead.
  if (Term() == 0) return requeue;
  if (key == kAllKey) {
    EnqueueAll();
  } else if (key == kSweepKey) {
    sweep_is_due_ = false;
    if (TRY(Sweep(deps_))) requeue = kPollInterval;
  } else if (key == kSentinelsKey) {
    if (TRY(sentinels_.Sync())) requeue = kPollInterval;
  } else if (key == kPlaceholdersKey) {
    TRY(placeholders_.Sync());
  } else if (key == kBuildCacheKey) {
    requeue = TRY(CollectBuildCache(cluster_, build_cache_));
  } else if (key.starts_with(kBuildPrefix)) {
    const BuildPtr build = cluster_.GetBuild(key.substr(kBuildPrefix.size()));
    if (build) requeue = TRY(Reconcile(deps_, *build));
  } else if (key == kNodesKey) {
    EnqueueNodes();
  } else if (key.starts_with(kNodePrefix)) {
    const std::string name = key.substr(kNodePrefix.size());
    if (!nodes_.LeaseOf(name)) return requeue;
    const HuskClientPtr node = nodes_.Get(name);
    TRY(topology_.Sync(*node));
    requeue = TRY(ForgetIfDeleted(deps_, *node));
  } else if (key.starts_with(kPoolPrefix)) {
    const PoolPtr pool = cluster_.GetPool(key.substr(kPoolPrefix.size()));
    if (pool) requeue = TRY(Reconcile(deps_, *pool));
  } else if (key.starts_with(kBranchPrefix)) {
    const BranchPtr branch = cluster_.GetBranch(key.substr(kBranchPrefix.size()));
    if (branch) requeue = TRY(Reconcile(deps_, *branch));
  } else if (const SandboxPtr sandbox = cluster_.Get(key)) {
    requeue = TRY(Reconcile(deps_, *sandbox));
  }
  return requeue;
}

}  // namespace ramet::op
