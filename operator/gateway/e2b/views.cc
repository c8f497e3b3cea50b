// Sandboxes and Branches as E2B's clients expect to see them.

#include <nlohmann/json.hpp>

#include "lib/base/text.h"
#include "operator/gateway/e2b/page.h"
#include "operator/nodes/translate.h"

namespace ramet::op::e2b {
namespace {

using kube::Json;

// The clients need a time, also for a sandbox that has no end.
constexpr const char* kNever = "2200-01-01T00:00:00Z";

std::string TemplateOf(const Context& context, const Sandbox& sandbox) {
  const Source& source = sandbox.spec.source;
  if (source.from_build) {
    const BuildPtr build =
        context.view.cluster.GetBuild(kube::KeyOf(sandbox.ns, source.from_build->name));
    if (build) return TemplateId(build->template_name);
  }
  return source.from_pool.value_or(source.from_branch.value_or(Named{sandbox.status.branch})).name;
}

// Empty if its node doesn't have it.
ObservedVm VmOf(const Context& context, const Sandbox& sandbox) {
  const NodeView node = context.view.NodeWith(sandbox.uid);
  return node ? OrEmpty(node->FindVm(sandbox.uid)) : ObservedVm();
}

const char* StateOf(const Sandbox& sandbox) {
  return sandbox.status.phase == Phase::kSuspended ? "paused" : "running";
}

Json Summary(const Context& context, const Sandbox& sandbox, const husk::Vm& vm) {
  return {{"sandboxID", sandbox.uid},
          {"templateID", TemplateOf(context, sandbox)},
          {"alias", sandbox.name},
          {"clientID", "ramet"},
          {"envdVersion", vm.identity().version() < kFullAgentVersion ? "0.5.2" : kEnvdVersion},
          {"domain", context.domain}};
}

Json Detail(const Context& context, const Sandbox& sandbox) {
  const husk::Vm vm = VmOf(context, sandbox).vm;
  const husk::Shape& shape = vm.shape();
  const std::optional<kube::Time> end = EndOf(sandbox.status.ready_time, sandbox.spec.ttl);
  Json detail = Summary(context, sandbox, vm);
  detail.update({{"state", StateOf(sandbox)},
                 {"startedAt", kube::FormatTime(sandbox.created)},
                 {"endAt", end ? kube::FormatMicroTime(*end) : kNever},
                 {"cpuCount", shape.cpus()},
                 {"memoryMB", shape.memory_bytes() >> 20},
                 {"diskSizeMB", shape.disk_bytes() >> 20},
                 {"metadata", MetadataOf(sandbox)},
                 {"pausedRetentionSeconds", nullptr},
                 {"expiresAt", nullptr}});
  return detail;
}

}  // namespace

Result<Json> Credentials(const Context& context, const Sandbox& sandbox) {
  std::string token;
  TRY(context.Await(
      [&]() -> Result<bool> { return !(token = context.view.tokens.Of(sandbox)).empty(); }));
  Json view = Summary(context, sandbox, VmOf(context, sandbox).vm);
  view.update({{"envdAccessToken", token}, {"trafficAccessToken", Tokens::TrafficToken(token)}});
  return view;
}

Json SnapshotView(const Branch& branch) {
  const std::string_view given = branch.Annotation(kSnapshotNameAnnotation);
  return {{"snapshotID", branch.name},
          {"names", Json::array({given.empty() ? branch.name : given})}};
}

Result<Reply> Describe(const Context& context) {
  return Reply{200, kube::Serialize(Detail(context, *TRY(context.FindSandbox())))};
}

Result<Reply> Metrics(const Context& context) {
  // The clients give whole seconds, by their own clocks.
  constexpr int64_t kSlackSeconds = 5;
  const SandboxPtr sandbox = TRY(context.FindSandbox());
  const kube::Time time = WallClock::now();
  const int64_t now = std::chrono::floor<std::chrono::seconds>(time).time_since_epoch().count();
  const auto bound = [&](const char* name) {
    return int64_t{ParseDecimal(context.Query(name)).value_or(now)};
  };
  const NodeView node = context.view.NodeWith(sandbox->uid);
  const husk::Vm vm = VmOf(context, *sandbox).vm;
  if (!node || vm.state() != husk::Vm::RUNNING || bound("start") > now + kSlackSeconds ||
      bound("end") < now - kSlackSeconds) {
    return Reply{200, "[]"};
  }
  if (vm.identity().version() < kFullAgentVersion)
    return Error{"release 0.1.0 booted this guest, so it has no metrics", 501};
  agent::Request request;
  request.mutable_measure();
  const agent::Response response = TRY(node->AskAgent(RefOf(*sandbox), request));
  if (!response.has_load())
    return Fail("the guest's agent: ", Printable(response.error().message()));
  const agent::Load& load = response.load();
  const Json sample{{"timestamp", kube::FormatTime(time)},
                    {"timestampUnix", now},
                    {"cpuCount", load.cpus()},
                    {"cpuUsedPct", load.cpu_percent()},
                    {"memUsed", load.used_memory_bytes()},
                    {"memTotal", load.memory_bytes()},
                    {"memCache", load.cached_bytes()},
                    {"diskUsed", load.used_disk_bytes()},
                    {"diskTotal", load.disk_bytes()}};
  return Reply{200, kube::Serialize(Json::array({sample}))};
}

Result<Reply> List(const Context& context) {
  const std::string states = context.Query("state");
  const std::string from = context.Query("template");
  const std::string started = context.Query("startedAfter");
  const Result<kube::Time> after = started.empty() ? kube::Time() : kube::ParseTime(started);
  if (!after) return Error{"startedAfter: " + after.error().message, 400};
  const auto matches = [&](const Sandbox& sandbox) {
    if (sandbox.ns != context.call.ns || !IsListed(sandbox) || !sandbox.is_up() ||
        sandbox.created < std::chrono::floor<std::chrono::seconds>(*after) ||
        (!states.empty() && states.find(StateOf(sandbox)) == std::string::npos) ||
        (!from.empty() && from != TemplateOf(context, sandbox) &&
         TemplateId(from) != TemplateOf(context, sandbox))) {
      return false;
    }
    const Json metadata = context.call.metadata.empty() ? Json() : MetadataOf(sandbox);
    return std::ranges::all_of(context.call.metadata, [&](const auto& pair) {
      return kube::At(metadata, {pair.first.c_str()}) == pair.second;
    });
  };
  std::vector<SandboxPtr> found = context.view.cluster.All();
  std::erase_if(found, [&](const SandboxPtr& sandbox) { return !matches(*sandbox); });
  return Page(context, found, [&](const Sandbox& each) { return Detail(context, each); });
}

Result<Reply> ListSnapshots(const Context& context) {
  const std::string source = context.Query("sandboxID");
  const std::string name = context.Query("name");
  std::vector<BranchPtr> found = context.view.cluster.AllBranches();
  std::erase_if(found, [&](const BranchPtr& branch) {
    return branch->ns != context.call.ns || branch->deleting || !branch->owner_uid.empty() ||
           !branch->Label(kStepLabel).empty() || branch->status.digest.empty() ||
           (!name.empty() && BranchNameOf(name) != branch->name) ||
           (!source.empty() && source != branch->status.source_uid);
  });
  return Page(context, found, SnapshotView);
}

}  // namespace ramet::op::e2b
