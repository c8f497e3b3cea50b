#include "operator/reconcile/copies.h"

namespace ramet::op {
namespace {

constexpr RetryPolicy kCopyRetries{Operation::kMakeBranch, kTransferBackoff};
// A change of a copy enqueues the object whose UID it has, so others that wait for it must poll.
constexpr std::chrono::milliseconds kCopyPollInterval{500};

bool IsComplete(const HuskClient::Cached<husk::Branch>& copy) {
  return copy && copy->state() == husk::Branch::READY;
}

// Has `node` make its copy as `request` says, and gives the progress of that.
Outcome MakeCopy(ReconcileContext& ctx, HuskClient& node, const std::string& id,
                 husk::MakeBranchRequest request) {
  ctx.RequeueAfter(kCopyPollInterval);
  request.mutable_ref()->set_ns(ctx.object.ns);
  request.mutable_ref()->set_id(id);
  const char* doing =
      request.has_peer() ? "Copying its snapshot to node " : "Saving its snapshot on node ";
  const auto copy = node.FindBranch(id);
  if (!node.Busy(id)) {
    TRY(CheckBackoff(ctx, node, id, kCopyRetries));
    if (!copy) {
      node.MakeBranch(std::move(request));
    } else if (copy->has_failure()) {
      node.DeleteBranch(request.ref());
    }
  }
  return {Reason::kCopying, Cat(doing, node.name(), ProgressOf(copy), ".")};
}

// `foreign` is for a Branch that wasn't captured in this namespace.
Outcome FetchFromPeer(ReconcileContext& ctx, const std::string& id, const HuskClient& from,
                      HuskClient& to, bool foreign) {
  husk::MakeBranchRequest request;
  request.set_foreign(foreign);
  request.mutable_peer()->set_address(from.address());
  *request.mutable_peer()->mutable_manifest() = OrEmpty(from.FindBranch(id)).manifest();
  return MakeCopy(ctx, to, id, std::move(request));
}

// A tag can move, so once the digest is known it alone says what to pull.
std::string PullReference(const Branch& branch) {
  const BranchStatus& status = branch.status;
  std::string reference = status.published.empty() ? branch.spec.source.artifact : status.published;
  if (reference.empty() || status.digest.empty()) return reference;
  reference.resize(std::min(reference.find('@'), reference.size()));
  reference.resize(std::min(reference.find(':', reference.rfind('/') + 1), reference.size()));
  return Cat(reference, "@", status.digest);
}

}  // namespace

Step<> DropOtherInstants(ReconcileContext& ctx, const Branch& branch) {
  if (branch.status.digest.empty()) return {};
  for (const HuskClientPtr& node : ctx.deps.nodes.All()) {
    const auto copy = node->FindBranch(branch.uid);
    if (!copy || !node->connected() || copy->source().empty() ||
        InstantOf(*copy) == branch.status.time || copy->manifest().digest() == branch.status.digest)
      continue;
    node->DeleteBranch(copy->ref());
    ctx.RequeueAfter(kPollInterval);
    return Outcome(Reason::kCopying,
                   Cat("Node ", node->name(), " has a copy that is out of date."));
  }
  return {};
}

Step<> CopyBranch(ReconcileContext& ctx, const Branch& branch, HuskClient& to) {
  TRY(DropOtherInstants(ctx, branch));
  if (IsComplete(to.FindBranch(branch.uid))) return {};
  const std::vector<HuskClientPtr> holders = ctx.deps.nodes.NodesWithBranch(branch.uid);
  if (holders.empty()) {
    ctx.RequeueAfter(kCopyPollInterval);
    return Pull(ctx, branch, to);
  }
  return FetchFromPeer(ctx, branch.uid, *holders.front(), to, !branch.spec.source.from_sandbox);
}

Step<> CopyForkPoint(ReconcileContext& ctx, const std::string& id, HuskClient& to) {
  const HuskClientPtr origin = ctx.deps.nodes.NodeWithForkPoint(id);
  if (origin.get() == &to || IsComplete(to.FindBranch(id))) return {};
  if (const auto holders = ctx.deps.nodes.NodesWithBranch(id); !holders.empty()) {
    return FetchFromPeer(ctx, id, *holders.front(), to, /*foreign=*/false);
  }
  if (!origin) return Error{"the fork point's node has just gone"};
  husk::MakeBranchRequest request;
  husk::Keys& keys = *request.mutable_fork_point();
  if (OrEmpty(origin->FindForkPoint(id)).holds_secrets())
    keys = TRY(ctx.deps.keys.Ensure(ctx.object.ns));
  return MakeCopy(ctx, *origin, id, std::move(request));
}

void ReplicateIfDraining(ReconcileContext& ctx, const std::string& id, const Labels& selector,
                         const std::function<Step<>(HuskClient&)>& copy) {
  const Dependencies& deps = ctx.deps;
  std::vector<HuskClientPtr> holders = deps.nodes.NodesWithBranch(id);
  if (HuskClientPtr origin = deps.nodes.NodeWithForkPoint(id)) holders.push_back(std::move(origin));
  const auto draining = [&](const HuskClientPtr& node) {
    return deps.sentinels.IsDraining(node->name());
  };
  if (std::ranges::none_of(holders, draining) || deps.sentinels.HasSafeCopy(id)) return;
  ctx.RequeueAfter(kPollInterval);
  const Candidates candidates =
      ctx.RankNodes({.selector = selector, .affinity = [&](const HuskClient& node) {
                       return SnapshotAffinity(node, id);
                     }});
  if (candidates.nodes.empty()) ctx.demand = {.selector = selector};
  for (const HuskClientPtr& node : candidates.nodes) {
    const Step<> copied = copy(*node);
    if (copied || ctx.DispositionOf(copied.error()) == Disposition::kProgress) return;
  }
}

bool IsInRegistry(const Branch& branch) { return !PullReference(branch).empty(); }

Outcome Pull(ReconcileContext& ctx, const Branch& branch, HuskClient& node) {
  const std::string reference = PullReference(branch);
  if (reference.empty()) {
    return {Reason::kBranchLost,
            Cat("Branch ", branch.name, " is on no node that answers, and in no registry.")};
  }
  const auto copy = node.FindBranch(branch.uid);
  if (copy && copy->has_failure()) {
    ctx.RequeueAfter(kPollInterval);
    node.DeleteBranch(RefOf(branch));
    return OutcomeOf(copy->failure());
  }
  if (!copy && !node.Busy(branch.uid)) {
    TRY(CheckBackoff(ctx, node, branch.uid, kCopyRetries));
    husk::MakeBranchRequest request;
    *request.mutable_ref() = RefOf(branch);
    request.set_foreign(!branch.spec.source.from_sandbox);
    *request.mutable_artifact() = TRY(MakeArtifact(ctx, branch, reference));
    node.MakeBranch(std::move(request));
  }
  return {Reason::kPulling,
          Cat("Pulling ", reference, " to node ", node.name(), ProgressOf(copy), ".")};
}

Step<husk::Artifact> MakeArtifact(ReconcileContext& ctx, const Branch& branch,
                                  const std::string& reference) {
  const std::vector<Named>& names = branch.spec.registry_secrets;
  const auto auth = MergeRegistryAuth(names, TRY(ReadSecrets(ctx, RegistrySecrets(names))));
  if (!auth) return Outcome(Reason::kRegistryFailed, auth.error().message + ".");
  husk::Artifact artifact;
  artifact.set_reference(reference);
  artifact.set_registry_auth(*auth);
  return artifact;
}

husk::BranchSource MakeBranchSource(const ReconcileContext& ctx, const std::string& id,
                                    const std::string& name) {
  husk::BranchSource source;
  source.set_id(id);
  source.set_name(name);
  *source.mutable_keys() = ctx.deps.keys.Find(ctx.object.ns);
  return source;
}

std::string ProgressOf(const HuskClient::Cached<husk::Branch>& copy) {
  if (!copy || copy->total_bytes() == 0) return "";
  return Cat(": ", copy->done_bytes() >> 20, " of ", copy->total_bytes() >> 20, " MiB");
}

}  // namespace ramet::op
