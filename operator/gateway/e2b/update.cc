// The calls that change or end what there is.

#include <nlohmann/json.hpp>

#include "operator/gateway/e2b/context.h"
#include "operator/nodes/translate.h"

namespace ramet::op::e2b {
namespace {

using kube::Json;

constexpr std::chrono::seconds kClientCheck{1};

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
  TRY(context.CheckRestartable(sandbox));
  return true;
}

bool HasTimedOut(const Sandbox& sandbox) {
  return sandbox.status.phase == Phase::kSuspended && !sandbox.spec.suspend;
}

// Starts its idleTimeout anew, and wakes it if that has passed. Any call to its agent does both.
Result<> Rouse(const Context& context, const Sandbox& sandbox) {
  if (sandbox.spec.idle_timeout.empty()) return {};
  const NodeView node = context.view.NodeWith(sandbox.uid);
  if (!node) return Error{Cat("node ", sandbox.status.node_name, " doesn't answer"), 503};
  husk::CallRequest request;
  *request.mutable_ref() = RefOf(sandbox);
  *request.mutable_wake() = MakeResumeRequest(sandbox, context.view.keys.Find(sandbox.ns));
  request.mutable_request()->mutable_list();
  const auto call = node->data().Call(request);
  TRY(context.Await(
      [&]() -> Result<bool> { return TRY(call->Next(After(kClientCheck))).has_value(); }));
  // So that the client's next request sees it run.
  context.AwaitCache([&] {
    const SandboxPtr now = context.view.cluster.SandboxWithUid(sandbox.uid);
    return !now || !HasTimedOut(*now);
  });
  return {};
}

}  // namespace

Result<Reply> Connect(const Context& context) {
  TRY(context.RefuseFields({"cpuCount", "memoryMB"}));
  const SandboxPtr sandbox = TRY(context.FindSandbox());
  const Spec& spec = sandbox->spec;
  const std::chrono::seconds timeout = TRY(context.Timeout());
  const kube::Time end = WallClock::now() + timeout;
  const std::optional<kube::Time> due = EndOf(sandbox->status.ready_time, spec.ttl);

  Json change = Json::object();
  if (spec.suspend) change["suspend"] = nullptr;
  // It only ever lives longer for this.
  if (due ? *due < end : spec.suspend && IsManaged(*sandbox) && spec.idle_timeout.empty()) {
    change["ttl"] = TtlFor(*sandbox, end);
  }
  if (const auto idle = kube::ParseDuration(spec.idle_timeout); idle && *idle < timeout)
    change["idleTimeout"] = Cat(timeout.count(), "s");
  const bool timed_out = HasTimedOut(*sandbox);
  const bool paused = spec.suspend || timed_out;
  const bool restart = (paused && TRY(DropsMemory(context, *sandbox))) ||
                       (timed_out && sandbox->Annotation(kAutoPauseMemoryAnnotation) == "false");
  SandboxPtr ready = TRY(context.Change(*sandbox, change, restart && !timed_out));
  if (restart && timed_out) ready = TRY(context.Restart(*sandbox));
  TRY(Rouse(context, *ready));
  return Reply{paused ? 201 : 200, kube::Serialize(TRY(Credentials(context, *ready)))};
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
  if (sandbox->spec.suspend || (HasTimedOut(*sandbox) && !context.view.MayWake(*sandbox)))
    return Error{"the sandbox is paused; connect takes a timeout too", 409};
  const Json change = sandbox->spec.idle_timeout.empty()
                          ? Json{{"ttl", TtlFor(*sandbox, WallClock::now() + timeout)}}
                          : Json{{"idleTimeout", Cat(timeout.count(), "s")}};
  TRY(Rouse(context, *TRY(context.Change(*sandbox, change))));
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
