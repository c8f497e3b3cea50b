#include "operator/branch/reconciler.h"

#include "operator/branch/lifecycle.h"
#include "operator/cluster/audit.h"
#include "operator/cluster/errors.h"
#include "operator/reconcile/copies.h"

namespace ramet::op {
namespace {

// After a failure that is waited out, the husk has captured nothing.
constexpr RetryPolicy kSaveRetries{Operation::kMakeBranch, kCaptureBackoff,
                                   /*retries_final_failures=*/false};

struct BranchContext : ReconcileContext {
  BranchContext(const Dependencies& deps, const Branch& branch)
      : ReconcileContext(deps, branch, Branch::kKind, BranchRules()), branch(branch) {}

  // As it is stored.
  const Branch& branch;
  // What is to be stored.
  BranchStatus status = branch.status;
};

Outcome Abandoned(const std::string& why) {
  return {Reason::kSaveAbandoned,
          Outcome(Reason::kSaveFailed, why + " Make a new Branch.").cause()};
}

// The husk of the node that has the only, unfinished copy.
Step<HuskClientPtr> RequireWriter(BranchContext& ctx, const std::string& node) {
  if (!TRY(IsNodeDeleted(ctx, node))) return RequireHusk(ctx, node);
  return Abandoned(Cat("Node ", node, " was deleted while it was written."));
}

Step<> RequestCapture(BranchContext& ctx, HuskClient& node, const std::string& source,
                      bool holds_secrets, bool from_disks = false) {
  TRY(CheckBackoff(ctx, node, ctx.branch.uid, kSaveRetries));
  husk::MakeBranchRequest request;
  *request.mutable_ref() = RefOf(ctx.branch);
  husk::CaptureRequest& capture = *request.mutable_capture();
  capture.set_source(source);
  capture.set_holds_secrets(holds_secrets);
  capture.set_from_disks(from_disks);
  if (holds_secrets) *capture.mutable_keys() = TRY(ctx.deps.keys.Ensure(ctx.branch.ns));
  node.MakeBranch(std::move(request));
  return {};
}

// Captures the Sandbox of that name, unless the status says that a node has done so already.
Outcome SaveSandbox(BranchContext& ctx, const std::string& name) {
  const Branch& branch = ctx.branch;
  if (!ctx.status.nodes.empty()) {
    const HuskClientPtr node = TRY(RequireWriter(ctx, ctx.status.nodes.front()));
    // If the node has connected during this reconcile, that has queued another.
    if (node->FindBranch(branch.uid)) return Reason::kUnchanged;
    return Abandoned(Cat("Node ", node->name(), " lost it while it was written."));
  }
  // A checkpoint is of a guest that can go on where it was.
  const bool disk_will_do = branch.Label(kCheckpointLabel).empty();
  const SandboxPtr source =
      TRY(FindSource(ctx, name, branch.spec.secret_inheritance, disk_will_do));
  const HuskClientPtr node = TRY(RequireHusk(ctx, source->status.node_name));
  // The source may have moved since another node was asked.
  if (!ctx.deps.nodes.NodeBusyWith(branch.uid) && !ctx.deps.nodes.NodeWith(branch.uid))
    TRY(RequestCapture(ctx, *node, source->uid, HoldsSecrets(*source), source->finished()));
  return {Reason::kSaving, Cat("Capturing Sandbox ", name, ".")};
}

// For a pull or an upload: the node that is at work on it already, or else the one with most room.
Step<HuskClientPtr> ChooseNode(BranchContext& ctx) {
  if (HuskClientPtr node = ctx.deps.nodes.NodeBusyWith(ctx.branch.uid)) return node;
  const Candidates candidates = ctx.RankNodes({});
  if (candidates.nodes.empty()) return Outcome(Reason::kNoCapacity, candidates.Explain());
  return candidates.nodes.front();
}

// For a Branch that no node lists yet.
Outcome BeginFirstCopy(BranchContext& ctx) {
  const Branch& branch = ctx.branch;
  const BranchSpec::Source& source = branch.spec.source;
  if (source.from_sandbox) return SaveSandbox(ctx, source.from_sandbox->name);
  const HuskClientPtr node = TRY(ChooseNode(ctx));
  if (!source.upload) return Pull(ctx, branch, *node);
  TRY(CheckBackoff(ctx, *node, branch.uid, {Operation::kMakeBranch, kTransferBackoff}));
  husk::MakeBranchRequest request;
  *request.mutable_ref() = RefOf(branch);
  request.set_foreign(true);
  request.mutable_upload()->set_digest(source.upload->digest);
  request.mutable_upload()->set_size(source.upload->size);
  node->MakeBranch(std::move(request));
  return {Reason::kSaving, "Making room for the archive."};
}

// For a first copy that the node lists as failed.
Outcome RetryFirstCopy(BranchContext& ctx, HuskClient& node, const husk::Branch& copy) {
  const Branch& branch = ctx.branch;
  Outcome failure = OutcomeOf(copy.failure());
  // An archive is with the user, who has been told, and can send it again.
  if (ctx.DispositionOf(failure) == Disposition::kFinal || branch.spec.source.upload)
    return {Reason::kSaveAbandoned, failure.cause()};
  if (!branch.spec.source.from_sandbox) return Pull(ctx, branch, node);
  if (node.capacity().revision() == husk::FIRST_RELEASE)
    return {Reason::kSaveAbandoned, failure.cause()};
  // A later husk still holds its instant, and writes that.
  if (!node.Busy(branch.uid)) {
    TRY(RequestCapture(ctx, node, copy.source(), branch.spec.secret_inheritance == "inherit"));
  }
  return failure;
}

// Passes once a node has had a complete copy, and the status has its digest.
Step<> EnsureFirstCopy(BranchContext& ctx) {
  if (!ctx.status.digest.empty()) return {};
  const HuskClientPtr node = ctx.deps.nodes.NodeWith(ctx.branch.uid);
  const auto copy = node ? node->FindBranch(ctx.branch.uid) : nullptr;
  if (!copy) return BeginFirstCopy(ctx);
  ctx.status.nodes = {node->name()};
  RecordBranch(*copy, ctx.status);
  if (copy->state() == husk::Branch::READY) return {};
  TRY(RequireWriter(ctx, node->name()));
  if (copy->has_failure()) return RetryFirstCopy(ctx, *node, *copy);
  if (copy->state() == husk::Branch::RECEIVING) {
    return Outcome(Reason::kAwaitingUpload, "kubectl ramet branch import sends its contents.");
  }
  if (!ctx.branch.spec.source.artifact.empty()) return Pull(ctx, ctx.branch, *node);
  return Outcome(Reason::kSaving, Cat("Writing it on node ", node->name(), ProgressOf(copy), "."));
}

// A node that has a complete copy now. If there is none, and a registry has it, it is pulled again.
Step<HuskClientPtr> RequireCopy(BranchContext& ctx) {
  const Branch& branch = ctx.branch;
  if (const auto holders = ctx.deps.nodes.NodesWithBranch(branch.uid); !holders.empty()) {
    ctx.status.nodes.clear();
    for (const HuskClientPtr& node : holders) ctx.status.nodes.push_back(node->name());
    // Not one that is leaving, if there is a choice, since it may have to push the Branch.
    return std::ranges::min(holders, {}, [&](const HuskClientPtr& node) {
      return ctx.deps.nodes.IsCordoned(node->name());
    });
  }
  const bool in_registry = IsInRegistry(branch);
  for (const std::string& name : ctx.status.nodes) {
    const Step<HuskClientPtr> node = RequireHusk(ctx, name);
    if (!node && node.error().reason == Reason::kUnchanged) return node.error();
    const auto copy = node ? (*node)->FindBranch(branch.uid) : nullptr;
    if (!copy || !copy->has_failure()) continue;
    if (!in_registry) return OutcomeOf(copy->failure());
    (*node)->DeleteBranch(RefOf(branch));
    return Outcome(Reason::kPulling, Cat("The copy on node ", name, " is damaged."));
  }
  if (in_registry) return Pull(ctx, branch, *TRY(ChooseNode(ctx)));
  return Outcome(Reason::kBranchLost,
                 Cat("It was only on node ", ctx.status.nodes.empty() ? "" : ctx.status.nodes[0],
                     ", which is gone or no longer has it. It recovers if the node comes back ",
                     "with its disk. A Branch with publish outlives its node."));
}

// Passes once it has been pushed to spec.publish, if that is set.
Step<> EnsurePublished(BranchContext& ctx, HuskClient& node) {
  const Branch& branch = ctx.branch;
  const std::string& reference = branch.spec.publish;
  if (reference.empty()) return {};
  if (OrEmpty(node.FindBranch(branch.uid)).published() == reference)
    ctx.status.published = reference;
  if (ctx.status.published == reference) return {};
  TRY(CheckSecretGate("It", ctx.status.holds_secrets, branch.spec.secret_inheritance));
  if (!node.Busy(branch.uid)) {
    TRY(CheckBackoff(ctx, node, branch.uid, {Operation::kPublishBranch, kTransferBackoff}));
    husk::PublishRequest request;
    *request.mutable_ref() = RefOf(branch);
    *request.mutable_artifact() = TRY(MakeArtifact(ctx, branch, reference));
    node.PublishBranch(std::move(request));
  }
  return Outcome(Reason::kPublishing, Cat("Pushing it to ", reference, "."));
}

Outcome RunSteps(BranchContext& ctx) {
  const Branch& branch = ctx.branch;
  if (ctx.status.failed) return Reason::kUnchanged;
  const Result<std::string> secret =
      ctx.deps.tokens.Ensure(branch, Branch::kKind).In("make its token");
  // The Branch is about to be deleted with its namespace.
  if (!secret && IsNamespaceGone(secret.error())) return Reason::kUnchanged;
  ctx.status.token_secret_name = TRY(secret);

  TRY(EnsureFirstCopy(ctx));
  TRY(DropOtherInstants(ctx, branch));
  const HuskClientPtr node = TRY(RequireCopy(ctx));
  ReplicateIfDraining(ctx, branch.uid, {},
                      [&](HuskClient& to) { return CopyBranch(ctx, branch, to); });
  TRY(EnsurePublished(ctx, *node));
  const std::string& published = ctx.status.published;
  return {Reason::kSaved, Cat("It is on the disk of node ", node->name(),
                              published.empty() ? "" : ", and at ", published, ".")};
}

// Removes the finalizer once no connected node has the Branch.
Result<> Finalize(BranchContext& ctx) {
  const Branch& branch = ctx.branch;
  // A VM that is starting from it may not have loaded it yet.
  const bool used =
      std::ranges::any_of(ctx.deps.cluster.WaitingFor(branch), [](const SandboxPtr& sandbox) {
        return sandbox->status.phase == Phase::kStarting && !sandbox->is_group();
      });
  bool done = !used;
  // Whatever is left on a node that is disconnected is swept when the node comes back.
  for (const HuskClientPtr& node : ctx.deps.nodes.All()) {
    if (!node->connected() || !(node->FindBranch(branch.uid) || node->Busy(branch.uid))) continue;
    if (!used) node->DeleteBranch(RefOf(branch));
    done = false;
  }
  if (!done) ctx.RequeueAfter(std::chrono::seconds(1));
  if (!done || !branch.HasFinalizer(kFinalizer)) return {};
  TRY(ctx.deps.cluster.SetFinalizer(branch, false));
  Audit("delete", Branch::kKind, branch);
  return {};
}

}  // namespace

Result<Requeue> Reconcile(const Dependencies& deps, const Branch& branch) {
  BranchContext ctx(deps, branch);
  if (branch.deleting) {
    TRY(Finalize(ctx));
    return ctx.requeue;
  }
  if (!branch.HasFinalizer(kFinalizer)) {
    // The change brings on the next reconcile.
    TRY(deps.cluster.SetFinalizer(branch, true));
    return ctx.requeue;
  }
  Verdict verdict = ctx.Judge(RunSteps(ctx), ctx.status);
  // A Branch that has once been complete can always recover, as when its node comes back.
  if (verdict.disposition == Disposition::kFinal && !ctx.status.digest.empty()) {
    verdict.disposition = Disposition::kStalled;
    ctx.RequeueAfter(kTransferBackoff.first);
  }
  ApplyVerdict(verdict, branch.generation, ctx.now, ctx.status);
  if (ctx.status != branch.status) {
    TRY(deps.cluster.WriteStatus(branch, ctx.status));
    Audit(branch, ctx.status);
    if (IsTrue(ctx.status, "SecretsInherited") && !IsTrue(branch.status, "SecretsInherited")) {
      ctx.RecordEvent(false, "SecretsInherited",
                      "Saved its source's secrets, as secretInheritance: inherit allows.");
    }
    ctx.RecordReadyEvent(verdict, branch.status, ctx.status);
  }
  return ctx.Finish(verdict);
}

}  // namespace ramet::op
