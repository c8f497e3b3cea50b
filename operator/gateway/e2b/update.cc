// The calls that change or end what there is.

#include <nlohmann/json.hpp>

#include "lib/control/shape.h"
#include "operator/gateway/e2b/context.h"

namespace ramet::op::e2b {
namespace {

using kube::Json;

// A ttl counts from when it was first Ready, and E2B's timeout from now.
std::string TtlFor(const Sandbox& sandbox, kube::Time end) {
  const kube::Time start = EndOf(sandbox.status.ready_time, "0s").value_or(WallClock::now());
  return Cat(std::max<int64_t>(std::chrono::ceil<std::chrono::seconds>(end - start).count(), 1),
             "s");
}

bool IsManaged(const Sandbox& sandbox) { return !sandbox.Label(kManagedLabel).empty(); }

// Whether the client wants only the disk to outlast a pause.
Result<bool> DropsMemory(const Context& context, const Sandbox& sandbox) {
  if (kube::At(context.body, {"memory"}) != false) return false;
  const NodeView node = context.view.NodeWith(sandbox.uid);
  const auto vm = node ? node->FindVm(sandbox.uid) : nullptr;
  if (!vm || husk::IsWholeMachine(vm->vm.shape())) return true;
  return NotImplemented("keeping only the disk of a guest that release 0.1.0 booted");
}

}  // namespace

Result<Reply> Connect(const Context& context) {
  TRY(context.RefuseFields({"cpuCount", "memoryMB"}));
  const SandboxPtr sandbox = TRY(context.FindSandbox());
  const Spec& spec = sandbox->spec;
  const kube::Time end = WallClock::now() + TRY(context.Timeout());
  const std::optional<kube::Time> due = EndOf(sandbox->status.ready_time, spec.ttl);

  Json change = Json::object();
  if (spec.suspend) change["suspend"] = nullptr;
  // It only ever lives longer for this.
  if (due ? *due < end : spec.suspend && IsManaged(*sandbox) && spec.idle_timeout.empty()) {
    change["ttl"] = TtlFor(*sandbox, end);
  }
  const bool restart = spec.suspend && TRY(DropsMemory(context, *sandbox));
  const SandboxPtr ready = TRY(context.Change(*sandbox, change, restart));
  return Reply{spec.suspend ? 201 : 200, kube::Serialize(TRY(Credentials(context, *ready)))};
}

Result<Reply> Pause(const Context& context) {
  const SandboxPtr sandbox = TRY(context.FindSandbox());
  if (sandbox->spec.suspend) return Error{"the sandbox is paused already", 409};
  Json change{{"suspend", true}};
  if (IsManaged(*sandbox)) change["ttl"] = nullptr;
  TRY(context.Change(*sandbox, change, TRY(DropsMemory(context, *sandbox))));
  return Reply{};
}

Result<Reply> SetTimeout(const Context& context) {
  const SandboxPtr sandbox = TRY(context.FindSandbox());
  const std::chrono::seconds timeout = TRY(context.Timeout());
  if (sandbox->spec.suspend)
    return Error{"the sandbox is paused; connect takes a timeout too", 409};
  const Json change = sandbox->spec.idle_timeout.empty()
                          ? Json{{"ttl", TtlFor(*sandbox, WallClock::now() + timeout)}}
                          : Json{{"idleTimeout", Cat(timeout.count(), "s")}};
  TRY(context.Change(*sandbox, change));
  return Reply{};
}

Result<Reply> Kill(const Context& context) {
  const SandboxPtr sandbox = TRY(context.FindSandbox());
  TRY(context.client.Remove({kSandboxes, sandbox->ns, sandbox->name}, {.uid = sandbox->uid}));
  TRY(context.Await([&]() -> Result<bool> {
    const SandboxPtr now = context.view.cluster.SandboxWithUid(sandbox->uid);
    return !now || now->deleting;
  }));
  return Reply{};
}

Result<Reply> DeleteSnapshot(const Context& context) {
  const BranchPtr branch =
      context.view.cluster.GetBranch(kube::KeyOf(context.call.ns, BranchNameOf(context.id)));
  if (!branch || branch->deleting || !branch->owner_uid.empty() ||
      !branch->Label(kStepLabel).empty()) {
    return Error{Cat("template or snapshot ", Printable(context.id, 64), " was not found"), 404};
  }
  context.Audit(Branch::kKind, *branch);
  TRY(context.client.Remove({kBranches, branch->ns, branch->name}, {.uid = branch->uid}));
  TRY(context.Await([&]() -> Result<bool> {
    const BranchPtr now = context.view.cluster.BranchWithUid(branch->uid);
    return !now || now->deleting;
  }));
  return Reply{};
}

}  // namespace ramet::op::e2b
