#include "operator/sandbox/launch.h"

#include "lib/control/shape.h"
#include "operator/cluster/errors.h"
#include "operator/sandbox/failover.h"
#include "operator/sandbox/fork_point.h"
#include "operator/sandbox/from_branch.h"
#include "operator/sandbox/resize.h"

namespace ramet::op {
namespace {

Outcome InvalidSpec(const Error& error) {
  return {Reason::kStartFailed, Cat("It can't start: ", error.message, ".")};
}

// What a VM starts from: an image, a Branch or a fork point.
struct Origin {
  husk::Shape shape;
  std::function<Affinity(const HuskClient&)> affinity;
  // Names it in the request as that node knows it, and passes once the node has it.
  std::function<Step<>(HuskClient&, husk::StartRequest&)> prepare;
};

// A ServiceAccount can name any number, and each costs a request.
constexpr size_t kMaxAccountPullSecrets = 16;

// As for a pod, those that are missing or aren't pull secrets are passed over.
Result<> ReadAccountPullSecrets(SandboxContext& ctx, std::vector<Named>& names, Secrets& secrets) {
  const Cluster& cluster = ctx.deps.cluster;
  std::vector<Named> listed = TRY(cluster.ReadDefaultPullSecrets(ctx.sandbox.ns));
  listed.resize(std::min(listed.size(), kMaxAccountPullSecrets));
  for (const Named& each : listed) {
    Result<SecretData> data = cluster.ReadSecret(ctx.sandbox.ns, each.name);
    if (!data && (kube::IsNotFound(data.error()) || data.error().code == EINVAL)) continue;
    if (const std::optional<std::string> config = DockerConfigOf(TRY(std::move(data)))) {
      names.push_back(each);
      secrets[each.name][kDockerConfigKey] = *config;
    }
  }
  return {};
}

Step<Origin> FromImage(SandboxContext& ctx, husk::StartRequest& request) {
  std::vector<Named> names = ctx.sandbox.spec.image_pull_secrets;
  Secrets secrets = TRY(ReadSecrets(ctx, RegistrySecrets(names)));
  if (names.empty()) {
    const Result<> read = ReadAccountPullSecrets(ctx, names, secrets);
    if (!read && kube::IsForbidden(read.error()))
      return Outcome(Reason::kForbidden, read.error().message + ".");
    if (!read) return read.error();
  }
  const auto auth = MergeRegistryAuth(names, secrets);
  if (!auth) return InvalidSpec(auth.error());
  request.mutable_image()->set_registry_auth(*auth);
  return Origin{request.image().shape(),
                [&](const HuskClient& node) {
                  return node.HasTemplates(ctx.sandbox.ns) ? Affinity::kPartial : Affinity::kNone;
                },
                [](HuskClient&, husk::StartRequest&) { return Step<>(); }};
}

Step<Origin> FromBranch(SandboxContext& ctx, const std::string& uid) {
  const BranchPtr branch = TRY(RequireBranch(ctx, uid));
  const std::string pool = ctx.sandbox.spec.source.from_pool ? branch->owner_uid : "";
  return Origin{TRY(RequireForkPoint(ctx)),
                [=](const HuskClient& node) {
                  const auto members = node.FindPool(pool);
                  if (!members || members->branch() != uid) return SnapshotAffinity(node, uid);
                  return members->ready() > 0 ? Affinity::kRunningMember : Affinity::kInMemory;
                },
                [=, &ctx](HuskClient& node, husk::StartRequest& request) {
                  *request.mutable_branch() = MakeBranchSource(ctx, uid, branch->name);
                  request.set_pool(pool);
                  return CopyBranch(ctx, *branch, node);
                }};
}

Step<Origin> FromForkPoint(SandboxContext& ctx, const std::string& id) {
  const HuskClientPtr holder = ctx.deps.nodes.NodeWithForkPoint(id);
  return Origin{TRY(RequireForkPoint(ctx)),
                [=](const HuskClient& node) {
                  return &node == holder.get() ? Affinity::kInMemory : SnapshotAffinity(node, id);
                },
                [=, &ctx](HuskClient& node, husk::StartRequest& request) {
                  if (&node == holder.get()) {
                    request.set_fork_point(id);
                  } else {
                    *request.mutable_branch() = MakeBranchSource(ctx, id, "");
                  }
                  return CopyForkPoint(ctx, id, node);
                }};
}

// Offers the VM to each node that could take it, best first. Returns the one that has accepted it.
Step<HuskClientPtr> StartOnBestNode(SandboxContext& ctx, const Origin& origin,
                                    husk::StartRequest& request) {
  request.set_fence_after_ms(PatienceOf(ctx).count());
  *request.mutable_size() = WantedSize(ctx);
  const husk::Shape shape = husk::Grown(origin.shape, request.size());
  const bool is_recent = request.has_failover() || request.has_rate_limits() ||
                         request.setup().restart_policy() > agent::NEVER;
  Candidates candidates = ctx.RankNodes(
      {.memory_bytes = shape.memory_bytes(),
       .selector = ctx.status.node_selector,
       .affinity = origin.affinity,
       .disk_bytes = DiskBytesOf(shape),
       .revision = std::max(RevisionFor(request.egress()),
                            is_recent ? husk::FAILOVER_AND_RATE_LIMITS : husk::FIRST_RELEASE),
       .processor = shape.processor()});
  if (candidates.all_unfit) return Outcome(Reason::kSnapshotIncompatible, candidates.Explain());
  for (const HuskClientPtr& node : candidates.nodes) {
    if (const Step<> prepared = origin.prepare(*node, request); !prepared) {
      const Outcome& why = prepared.error();
      if (!IsNodeFault(why.reason) && ctx.DispositionOf(why) != Disposition::kFinal) return why;
      ++candidates.rejections[why.message];
      continue;
    }
    TRY(ctx.deps.topology.Sync(*node));
    const Result<> started = node->Start(request);
    CrashIfAsked("after-start");
    if (started) return node;
    if (started.error().code == EINVAL) return InvalidSpec(started.error());
    if (started.error().code != ENOSPC) return started.error();
    ++candidates.rejections[Cat(kTooLittleMemory, " or disk")];
  }
  ctx.demand = {shape.memory_bytes(), ctx.status.node_selector};
  return Outcome(Reason::kNoCapacity, candidates.Explain());
}

Step<HuskClientPtr> StartFromSource(SandboxContext& ctx) {
  TRY(ReadSecrets(ctx, HeaderSecrets(ctx.sandbox.spec)));
  husk::StartRequest request = TRY(PrepareStart(ctx));
  const std::optional<ForkPoint>& point = ctx.status.fork_point;
  const Origin origin = TRY(!point                      ? FromImage(ctx, request)
                            : point->branch_uid.empty() ? FromForkPoint(ctx, point->id)
                                                        : FromBranch(ctx, point->branch_uid));
  const husk::Shape shape = TRY(ShapeOfCopy(ctx, origin.shape));
  const Result<Quotas::Reservation> reservation = ctx.deps.quotas.Admit(ctx.sandbox, shape);
  if (!reservation) return Outcome(Reason::kQuotaExceeded, reservation.error().message + ".");
  return StartOnBestNode(ctx, origin, request);
}

}  // namespace

Step<husk::StartRequest> PrepareStart(SandboxContext& ctx) {
  const Secrets secrets = TRY(ReadSecrets(ctx, GuestSecrets(ctx.sandbox.spec)));
  Result<husk::StartRequest> request = MakeStartRequest(ctx.sandbox, secrets);
  if (!request) return InvalidSpec(request.error());
  // It would leave its namespace with an authority that nothing needs.
  if (!ctx.sandbox.Label(kSelfTestLabel).empty()) return *std::move(request);
  const Result<x509::Credential> authority =
      ctx.deps.egress_secrets.AuthorityOf(ctx.sandbox.ns).In("make its namespace's authority");
  // The Sandbox is about to be deleted with its namespace.
  if (!authority && IsNamespaceGone(authority.error())) return Outcome(Reason::kUnchanged);
  if (!authority && kube::IsForbidden(authority.error()))
    return Outcome(Reason::kForbidden, authority.error().message + ".");
  request->mutable_setup()->set_authority(TRY(authority).certificate);
  return *std::move(request);
}

// Its namespace's limits aren't asked, since it was admitted when it first started.
Step<> LaunchFromCheckpoint(SandboxContext& ctx, const Branch& checkpoint) {
  const std::string& uid = checkpoint.uid;
  TRY(RequireBranch(ctx, uid));
  const std::vector<HuskClientPtr> holders = ctx.deps.nodes.NodesWithBranch(uid);
  if (holders.empty()) return Error{"the checkpoint's node has just gone"};
  husk::StartRequest request = TRY(MakeFailoverRequest(ctx.sandbox, checkpoint));
  *request.mutable_branch() = MakeBranchSource(ctx, uid, "");
  const Origin origin{
      OrEmpty(holders.front()->FindBranch(uid)).heritage().shape(),
      [&](const HuskClient& node) { return SnapshotAffinity(node, uid); },
      [&](HuskClient& node, husk::StartRequest&) { return CopyBranch(ctx, checkpoint, node); }};
  TRY(StartOnBestNode(ctx, origin, request));
  return {};
}

Step<bool> Launch(SandboxContext& ctx) {
  const Sandbox& sandbox = ctx.sandbox;
  const Source& source = sandbox.spec.source;
  // After a crash a husk may have it already, and it then needs its source no more.
  HuskClientPtr node;
  for (const HuskClientPtr& each : ctx.deps.nodes.All()) {
    if (each->FindVm(sandbox.uid)) {
      node = TRY(RequireHusk(ctx, each->name()));
    } else if (each->CleaningUp(sandbox.uid)) {
      // The deletion of an aborted VM is still under way, and must not meet the next one.
      ctx.RequeueAfter(kPollInterval);
      return Outcome(Reason::kUnchanged);
    }
  }
  const bool absent = !node;
  if (source.from_pool || (source.is_branch() && !absent && !sandbox.claims_to_be_child())) {
    // Until it has a VM, a claim goes by whichever template its pool has. Once there is a VM, it
    // doesn't matter if the Branch has gone.
    const Step<> pinned = PinBranch(ctx);
    if (absent) TRY(pinned);
  } else if (source.image.empty()) {
    TRY(sandbox.claims_to_be_child() ? JoinGroup(ctx) : EnsureForkPoint(ctx));
  }
  if (absent) node = TRY(StartFromSource(ctx));
  Advance(Trigger::kLaunched, ctx.status);
  ctx.status.node_name = node->name();
  ctx.status.holds_secrets |= HoldsSecrets(sandbox);
  return absent;
}

}  // namespace ramet::op
