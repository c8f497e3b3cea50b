#include "operator/sandbox/vm_changes.h"

#include "operator/sandbox/decisions.h"
#include "operator/sandbox/launch.h"

namespace ramet::op {
namespace {

constexpr RetryPolicy kRollbackRetries{Operation::kRollback, kChangeBackoff,
                                       /*retries_final_failures=*/false};

// Whatever the husk's reason for the last failure, the VM is as it was, so that is not its end.
Step<> CheckChangeBackoff(SandboxContext& ctx, const HuskClient& node, Operation operation) {
  Step<> due = CheckBackoff(ctx, node, ctx.sandbox.uid, {operation, kChangeBackoff});
  if (due || due.error().reason == Reason::kRetrying) return due;
  const char* verb = operation == Operation::kSuspend ? "suspended" : "resumed";
  return Outcome(Reason::kChangeFailed,
                 Cause{due.error().name, Cat("It could not be ", verb,
                                             ", and will be tried again. ", due.error().message)});
}

// Gives the rollback's progress, or why it can't be done.
Outcome BeginRollback(SandboxContext& ctx, HuskClient& node) {
  const Sandbox& sandbox = ctx.sandbox;
  TRY(CheckBackoff(ctx, node, sandbox.uid, kRollbackRetries, sandbox.rollback));
  const std::string name = sandbox.rollback.substr(0, sandbox.rollback.find('/'));
  if (name.size() == sandbox.rollback.size() || sandbox.rollback.size() > 256) {
    return {Reason::kInvalidRequest,
            Cat(kRollbackAnnotation, " must be BRANCH/TOKEN, in at most 256 characters.")};
  }
  const BranchPtr branch = ctx.deps.cluster.GetBranch(kube::KeyOf(sandbox.ns, name));
  if (!branch || branch->deleting)
    return {Reason::kSourceNotFound, Cat("There is no Branch ", Printable(name), ".")};
  const BranchStatus& from = branch->status;
  if (from.digest.empty())
    return {Reason::kSnapshotNotReady, Cat("Branch ", name, " isn't Ready.")};
  // A Branch of this same Sandbox holds no secrets that it hasn't had.
  TRY(CheckSecretGate("Branch " + name, from.holds_secrets && from.source_uid != sandbox.uid,
                      sandbox.spec.secret_inheritance));
  TRY(CopyBranch(ctx, *branch, node));

  husk::RollbackRequest request;
  request.set_token(sandbox.rollback);
  *request.mutable_start() = TRY(PrepareStart(ctx));
  *request.mutable_start()->mutable_branch() = MakeBranchSource(ctx, branch->uid, name);
  // A write which says that it was refused may still be on its way. Storing this rules that out.
  if (HasReason(sandbox.status, Reason::kRollingBack)) node.Rollback(std::move(request));
  return {Reason::kRollingBack, Cat("Rolling back to Branch ", name, ".")};
}

}  // namespace

Step<> Suspend(SandboxContext& ctx, HuskClient& node, husk::SuspendRequest request) {
  TRY(CheckChangeBackoff(ctx, node, Operation::kSuspend));
  *request.mutable_ref() = RefOf(ctx.sandbox);
  if (ctx.status.holds_secrets) *request.mutable_keys() = TRY(ctx.deps.keys.Ensure(ctx.sandbox.ns));
  node.Suspend(std::move(request));
  return {};
}

Step<> Resume(SandboxContext& ctx, HuskClient& node) {
  TRY(CheckChangeBackoff(ctx, node, Operation::kResume));
  node.Resume(MakeResumeRequest(ctx.sandbox, ctx.deps.keys.Find(ctx.sandbox.ns)));
  return {};
}

Step<> RollBack(SandboxContext& ctx, HuskClient& node, const husk::Vm& vm) {
  Rollback answer{.request = RollbackRequestOf(ctx.sandbox),
                  .time = kube::FormatMicroTime(ctx.now)};
  if (vm.rollback_token() != answer.request) {
    Outcome outcome = BeginRollback(ctx, node);
    if (IsNodeFault(outcome.reason) || outcome.reason == Reason::kRegistryFailed) {
      outcome.message += Cat(" The rollback is tried again until the annotation ",
                             kRollbackAnnotation, " is removed.");
      return outcome;
    }
    // What the user has yet to apply isn't waited for, lest it undo work that is done meanwhile.
    const Disposition disposition = ctx.DispositionOf(outcome);
    if (disposition == Disposition::kProgress || disposition == Disposition::kRetry) return outcome;
    answer.failure = outcome.cause();
  }
  ctx.status.rollback = std::move(answer);
  return {};
}

}  // namespace ramet::op
