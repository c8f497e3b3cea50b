#include "operator/sandbox/restart.h"

#include "lib/control/shape.h"
#include "operator/sandbox/decisions.h"
#include "operator/sandbox/launch.h"
#include "operator/sandbox/resize.h"

namespace ramet::op {
namespace {

Reboot& RebootOf(Status& status) {
  return status.reboot ? *status.reboot : status.reboot.emplace();
}

void Answer(SandboxContext& ctx, std::optional<Cause> failure) {
  Reboot& reboot = RebootOf(ctx.status);
  reboot.request = ctx.sandbox.restart;
  reboot.failure = std::move(failure);
}

}  // namespace

void RecordRestart(SandboxContext& ctx, const husk::Vm& vm) {
  if (vm.state() == husk::Vm::STARTING) return;
  if (WantsRestart(ctx.sandbox, ctx.status)) {
    if (vm.reboots().token() == ctx.sandbox.restart) {
      Answer(ctx, std::nullopt);
    } else if (!husk::IsWholeMachine(vm.shape())) {
      Answer(ctx, TooOldTo("boot again").cause());
    }
  }
  if (!vm.has_reboots() || RebootOf(ctx.status).count == vm.reboots().count()) return;
  Reboot& now = RebootOf(ctx.status);
  now.count = vm.reboots().count();
  now.time = kube::FormatTime(kube::Time(std::chrono::nanoseconds(vm.reboots().at_unix_ns())));
  now.cause = vm.reboots().cause();
  RemoveCondition(ctx.status, kRebootedCondition);
  SetCondition(ctx.status, kRebootedCondition, true,
               {std::string(NameOf(Reason::kGuestExited)),
                Cat("It booted again from its disk at ", now.time, ", as its VM had stopped: ",
                    now.cause, ". What was only in its memory is gone.")},
               ctx.now);
}

Outcome Restart(SandboxContext& ctx, HuskClient& node, const husk::Vm& vm) {
  const Sandbox& sandbox = ctx.sandbox;
  // A failure that ended an attempt is in the VM's report, and is waited out by that.
  if (Step<> due = CheckBackoff(ctx, node, sandbox.uid, {Operation::kRestart, kChangeBackoff});
      !due && ctx.DispositionOf(due.error()) != Disposition::kFinal) {
    return due.error();
  }
  husk::RestartRequest request;
  Step<husk::StartRequest> start = PrepareStart(ctx);
  if (!start && ctx.DispositionOf(start.error()) == Disposition::kFinal) {
    return {Reason::kChangeFailed, start.error().cause()};
  }
  *request.mutable_start() = TRY(std::move(start));
  request.mutable_start()->clear_source();
  if (WantsRestart(sandbox, ctx.status)) request.set_token(sandbox.restart);
  const husk::Size size = WantedSize(ctx);
  const auto larger = ctx.deps.quotas.Admit(sandbox, husk::GrownAtBoot(vm.shape(), size));
  if (larger) *request.mutable_start()->mutable_size() = size;
  node.Restart(std::move(request), larger ? *larger : nullptr);
  return {Reason::kRestarting, std::string(kBootingAgain)};
}

Step<> ReviveIfAsked(SandboxContext& ctx) {
  const Sandbox& sandbox = ctx.sandbox;
  HuskClient::Cached<ObservedVm> observed;
  if (sandbox.status.keeps_disk) {
    const HuskClientPtr node = ctx.deps.nodes.Get(sandbox.status.node_name);
    const bool deleted = TRY(IsNodeDeleted(ctx, node->name()));
    const ExpiryDecision expiry =
        DecideExpiry(sandbox, ctx.deps.cluster.GroupOf(sandbox).get(), ctx.now);
    if (expiry.due) ctx.RequeueAfter(*expiry.due - ctx.now);
    if (node->connected()) observed = node->FindVm(sandbox.uid);
    const bool lost = deleted || (node->connected() && !(observed && observed->vm.keeps_disks()));
    ctx.status.keeps_disk = sandbox.failed_with_disk() && !lost && !expiry.outcome;
  }
  if (!WantsRestart(sandbox, ctx.status)) return {};
  if (!ctx.status.keeps_disk) {
    Answer(
        ctx,
        Outcome(Reason::kInvalidRequest, "It has ended, and keeps no disk to boot from.").cause());
  } else if (observed && !husk::IsWholeMachine(observed->vm.shape())) {
    Answer(ctx, TooOldTo("boot again").cause());
  } else if (observed) {
    if (const auto fits = ctx.deps.quotas.Admit(sandbox, observed->vm.shape()); !fits) {
      Answer(ctx, Outcome(Reason::kQuotaExceeded, fits.error().message + ".").cause());
      return {};
    }
    Advance(Trigger::kRevived, ctx.status);
    ctx.status.finish_time.clear();
    return Outcome(Reason::kRestarting, std::string(kBootingAgain));
  }
  return {};
}

}  // namespace ramet::op
