// The calls that make a sandbox, forks or a snapshot.

#include <nlohmann/json.hpp>

#include "lib/base/thread.h"
#include "operator/api/children.h"
#include "operator/gateway/e2b/network.h"
#include "operator/gateway/e2b/templates.h"

namespace ramet::op::e2b {
namespace {

using kube::At;
using kube::Json;
using kube::StringAt;

constexpr int64_t kMaxForks = 100;
// For kubectl to show why one has ended.
constexpr int kKeptSeconds = 60;

// What a timeout does. A sandbox that pauses by itself does so when it is idle.
struct Lifecycle {
  bool pauses = false;
  bool keeps_memory = true;
  bool auto_resumes = true;
};

Lifecycle LifecycleIn(const Json& body) {
  if (!kube::BoolAt(body, {"autoPause"})) return {};
  const bool keeps_memory = At(body, {"autoPauseMemory"}) != false;
  return {true, keeps_memory, keeps_memory && At(body, {"autoResume", "enabled"}) != false};
}

Lifecycle LifecycleOf(const Sandbox& sandbox) {
  return {!sandbox.spec.idle_timeout.empty(),
          sandbox.Annotation(kAutoPauseMemoryAnnotation) != "false",
          sandbox.Annotation(kAutoResumeAnnotation) != "false"};
}

// All but its name and its source.
Result<Json> NewSandbox(const Context& context, const Json& metadata, const Lifecycle& lifecycle) {
  Json sandbox;
  sandbox["metadata"]["labels"][kManagedLabel] = "true";
  if (!metadata.empty())
    sandbox["metadata"]["annotations"][kMetadataAnnotation] = kube::Serialize(metadata);
  if (!lifecycle.keeps_memory)
    sandbox["metadata"]["annotations"][kAutoPauseMemoryAnnotation] = "false";
  if (!lifecycle.auto_resumes) sandbox["metadata"]["annotations"][kAutoResumeAnnotation] = "false";
  sandbox["spec"][lifecycle.pauses ? "idleTimeout" : "ttl"] =
      Cat(TRY(context.Timeout()).count(), "s");
  sandbox["spec"]["ttlSecondsAfterFinished"] = kKeptSeconds;
  return sandbox;
}

void AddInheritance(const Json& metadata, Json& object) {
  const Json& given = At(metadata, {kInheritanceKey});
  if (!given.is_null()) object["spec"]["secretInheritance"] = given;
}

// The child then stands alone, with a timeout of its own. The cache that has shown its group to be
// Ready has it too.
Result<Json> ReleaseChild(const Context& context, const Sandbox& group, size_t index, Json patch,
                          const NetworkRequest& headers) {
  const std::string name = ChildName(group.name, static_cast<int64_t>(index));
  const SandboxPtr child = context.view.cluster.Get(group.ns, name);
  if (!child || !IsListed(*child) || child->status.fork_point.value_or(ForkPoint{}).id != group.uid)
    return Error{"it has ended", 404};
  if (child->owner_uid == group.uid) {
    patch["metadata"]["uid"] = child->uid;
    patch["metadata"]["ownerReferences"] = nullptr;
    TRY(context.client.Patch({kSandboxes, group.ns, name}, patch));
    // So that the client's next request sees the change.
    TRY(context.Await([&]() -> Result<bool> {
      const SandboxPtr now = context.view.cluster.SandboxWithUid(child->uid);
      return !now || now->owner_uid != group.uid;
    }));
  }
  if (headers.network) TRY(SetNetwork(context, *child, headers));
  return Credentials(context, *child);
}

// The group stays for a while, so that a repeat of the request finds its children.
Result<Json> ReleaseChildren(const Context& context, const Sandbox& group, const Json& patch,
                             const NetworkRequest& headers) {
  std::vector<Json> forks(group.spec.replicas.value_or(0));
  TRY(InParallel(forks.size(), [&](size_t index) -> Result<> {
    if (const Result<Json> fork = ReleaseChild(context, group, index, patch, headers)) {
      forks[index]["sandbox"] = *fork;
    } else {
      forks[index]["error"] = {{"code", fork.error().code}, {"message", fork.error().message}};
    }
    return {};
  }));
  return Json(std::move(forks));
}

// A guest gets more vCPUs than its source had only by booting again.
Result<SandboxPtr> AddProcessors(const Context& context, const SandboxPtr& sandbox) {
  const std::string asked = sandbox->spec.resources.value_or(Resources()).cpu;
  if (asked.empty() || asked == sandbox->status.resources.value_or(Resources()).cpu) return sandbox;
  return context.Restart(*sandbox);
}

Result<SandboxPtr> CheckAutoPause(const Context& context, const SandboxPtr& sandbox) {
  if (sandbox->Annotation(kAutoPauseMemoryAnnotation) == "false")
    TRY(context.CheckRestartable(*sandbox));
  return sandbox;
}

// Headers follow the start, since their Secret belongs to the Sandbox.
Result<SandboxPtr> Start(const Context& context, Json sandbox, const NetworkRequest& request = {}) {
  sandbox["kind"] = Sandbox::kKind;
  sandbox["metadata"]["name"] = TRY(context.NewName());
  if (request.network) sandbox["spec"]["network"] = Encode(WithoutHeaders(*request.network));
  const Json written = TRY(context.Submit(kSandboxes, std::move(sandbox)));
  Result<SandboxPtr> ready = context.AwaitReady(kube::Object(written));
  if (ready) ready = CheckAutoPause(context, *ready);
  if (ready) ready = AddProcessors(context, *ready);
  if (ready && !request.values.empty()) ready = SetNetwork(context, **ready, request);
  if (!ready) context.DeleteAfterFailure(kSandboxes, written);
  return ready;
}

}  // namespace

Result<Reply> Create(const Context& context) {
  const Json& body = context.body;
  TRY(context.RefuseFields({"iam", "volumeMounts", "pausedRetentionSeconds"}));
  const Json& metadata = At(body, {"metadata"});
  Json sandbox = TRY(NewSandbox(context, metadata, LifecycleIn(body)));
  const std::string from = StringAt(body, {"templateID"});
  sandbox["spec"]["source"] = TRY(SourceOf(context, from.empty() ? "base" : from));
  if (Json size = TRY(SizeIn(body)); !size.is_null())
    sandbox["spec"]["resources"] = std::move(size);
  for (const auto& [name, value] : At(body, {"envVars"}).items()) {
    sandbox["spec"]["env"].push_back({{"name", name}, {"value", value}});
  }
  AddInheritance(metadata, sandbox);
  if (kube::BoolAt(body, {"network", "allowPublicTraffic"}))
    sandbox["metadata"]["annotations"][kPublicPortsAnnotation] = "true";
  const NetworkRequest network =
      TRY(ParseNetwork(At(body, {"network"}), At(body, {"allow_internet_access"})));
  const SandboxPtr ready = TRY(Start(context, std::move(sandbox), network));
  return Reply{201, kube::Serialize(TRY(Credentials(context, *ready)))};
}

Result<Reply> Fork(const Context& context) {
  const SandboxPtr source = TRY(context.FindSandbox());
  const int64_t count = kube::IntegerAt(context.body, {"count"}, 1);
  if (count < 1 || count > kMaxForks) return Error{Cat("count must be from 1 to ", kMaxForks), 400};
  const Json metadata = MetadataOf(*source);
  const Json each = TRY(NewSandbox(context, metadata, LifecycleOf(*source)));

  Json fork = each;
  if (count > 1) {
    fork["spec"] = {{"replicas", count},
                    {"forkPointRetention", "0s"},
                    {"ttl", "10m"},
                    {"ttlSecondsAfterFinished", 0}};
  }
  fork["spec"]["source"]["fromSandbox"]["name"] = source->name;
  AddInheritance(metadata, fork);
  NetworkRequest headers;
  if (At(metadata, {kInheritanceKey}) == "inherit") headers = TRY(CopyHeaders(context, *source));
  const SandboxPtr ready =
      TRY(Start(context, std::move(fork), count > 1 ? NetworkRequest() : headers));
  if (count > 1)
    return Reply{201, kube::Serialize(TRY(ReleaseChildren(context, *ready, each, headers)))};
  const Json credentials = TRY(Credentials(context, *ready));
  return Reply{201, kube::Serialize(Json::array({Json{{"sandbox", credentials}}}))};
}

Result<Reply> MakeSnapshot(const Context& context) {
  if (At(context.body, {"memory"}) == false) return NotImplemented("a snapshot of only the disk");
  const SandboxPtr source = TRY(context.FindSandbox());
  const BranchPtr branch = TRY(SaveSnapshot(context, *source, StringAt(context.body, {"name"})));
  return Reply{201, kube::Serialize(SnapshotView(*branch))};
}

Result<BranchPtr> SaveSnapshot(const Context& context, const Sandbox& source,
                               const std::string& name) {
  Json object{{"kind", Branch::kKind}};
  object["metadata"]["name"] = name.empty() ? TRY(context.NewName()) : BranchNameOf(name);
  if (!name.empty()) object["metadata"]["annotations"][kSnapshotNameAnnotation] = name;
  object["spec"]["source"]["fromSandbox"]["name"] = source.name;
  AddInheritance(MetadataOf(source), object);
  const Json written = TRY(context.Submit(kBranches, std::move(object)));

  BranchPtr branch;
  const Result<> saved = context.Await([&]() -> Result<bool> {
    branch = context.view.cluster.BranchWithUid(StringAt(written, {"metadata", "uid"}));
    return branch ? IsReady(branch->status, 0) : false;
  });
  if (saved) return branch;
  context.DeleteAfterFailure(kBranches, written);
  return saved.error();
}

}  // namespace ramet::op::e2b
