#include "operator/sandbox/resize.h"

#include "lib/control/shape.h"

namespace ramet::op {
namespace {

// Memory grows in steps, so a machine may have more than it was once asked for.
Step<> CheckNotSmaller(const husk::Size& size, const husk::Shape& shape) {
  const auto refuse = [](const char* field, const std::string& has) {
    return Outcome(Reason::kInvalidRequest, Cat("resources.", field, " is less than the ", has,
                                                " that the machine has, and it can't shrink."));
  };
  if (size.cpus() > 0 && size.cpus() < shape.cpus()) return refuse("cpu", Cat(shape.cpus()));
  if (size.memory_bytes() > 0 &&
      size.memory_bytes() + husk::kMemoryStepBytes <= shape.memory_bytes())
    return refuse("memory", kube::FormatQuantity(shape.memory_bytes()));
  if (size.disk_bytes() > 0 && size.disk_bytes() < shape.disk_bytes())
    return refuse("disk", kube::FormatQuantity(shape.disk_bytes()));
  return {};
}

Outcome Grow(SandboxContext& ctx, HuskClient& node, const husk::Shape& shape,
             const husk::Size& size) {
  TRY(CheckBackoff(ctx, node, ctx.sandbox.uid, {Operation::kResize, kChangeBackoff}));
  const auto reservation = ctx.deps.quotas.Admit(ctx.sandbox, husk::Grown(shape, size));
  if (!reservation) {
    ctx.RequeueAfter(kPollInterval);
    return {Reason::kQuotaExceeded, reservation.error().message + "."};
  }
  husk::ResizeRequest request;
  *request.mutable_ref() = RefOf(ctx.sandbox);
  *request.mutable_size() = size;
  node.Resize(std::move(request), *reservation);
  // While it is tried again, the cause of the last failure says more.
  const auto last = node.LastFailure(ctx.sandbox.uid, Operation::kResize);
  return last && last->failure ? OutcomeOf(*last->failure)
                               : Outcome(Reason::kUpdating, "It is growing.");
}

Step<> CheckSize(SandboxContext& ctx, HuskClient& node, const husk::Vm& vm, bool may_begin) {
  const husk::Size size = WantedSize(ctx);
  const husk::Shape& shape = vm.shape();
  if (husk::IsToGrow(vm, size)) {
    if (may_begin) return Grow(ctx, node, shape, size);
    return Outcome(Reason::kSuspended, "It grows when it next runs.");
  }
  if (!husk::IsLarger(husk::GrownAtBoot(shape, size), shape)) return CheckNotSmaller(size, shape);
  if (!husk::IsWholeMachine(shape)) return TooOldTo("grow");
  return Outcome(Reason::kRestartRequired,
                 Cat("It gets the rest at a restart, if its node and its namespace have room: ",
                     "kubectl ramet restart ", ctx.sandbox.name, "."));
}

}  // namespace

husk::Size WantedSize(const SandboxContext& ctx) {
  husk::Size size = SizeOf(ctx.sandbox.spec);
  if (const SandboxPtr group = ctx.deps.cluster.GroupOf(ctx.sandbox)) {
    const husk::Size all = SizeOf(group->spec);
    size.set_cpus(std::max(size.cpus(), all.cpus()));
    size.set_memory_bytes(std::max(size.memory_bytes(), all.memory_bytes()));
    size.set_disk_bytes(std::max(size.disk_bytes(), all.disk_bytes()));
  }
  return size;
}

Step<husk::Shape> ShapeOfCopy(const SandboxContext& ctx, const husk::Shape& source) {
  const husk::Size size = WantedSize(ctx);
  TRY(CheckNotSmaller(size, source));
  return husk::Grown(source, size);
}

void SyncSize(SandboxContext& ctx, HuskClient& node, const husk::Vm& vm, bool may_begin) {
  if (const Step<> sized = CheckSize(ctx, node, vm, may_begin)) {
    RemoveCondition(ctx.status, kResizePending);
  } else {
    SetCondition(ctx.status, kResizePending, true, sized.error().cause(), ctx.now);
  }
}

}  // namespace ramet::op
