#include "test/sim/user.h"

#include <nlohmann/json.hpp>

#include "lib/base/json_limits.h"
#include "operator/api/secrets.h"

namespace ramet::sim {
namespace {

using kube::Json;

constexpr const char* kSecretName = "password";

Json From(const char* field, const std::string& name) {
  Json spec;
  spec["source"][field]["name"] = name;
  return spec;
}

std::string DockerConfig(const std::string& entry) {
  return Cat(R"({"auths":{"registry.example":)", entry, "}}");
}

std::string BadDockerConfig(Simulation& sim) {
  switch (sim.Below(4)) {
    case 0: {
      // From just past the bound to far more than a stack holds.
      const size_t depth = kMaxJsonDepth << sim.Below(12);
      return DockerConfig(std::string(depth, '[') + std::string(depth, ']'));
    }
    case 1: {
      std::string values = "[0";
      while (values.size() <= 2 * kMaxJsonValues) values += ",0";
      return DockerConfig(values + "]");
    }
    case 2:
      return DockerConfig("{}").substr(0, sim.Below(DockerConfig("{}").size()));
    default:
      return R"({"auths":[]})";
  }
}

}  // namespace

User::User(Simulation& sim, Cluster& cluster, bool wants_checkpoints)
    : sim_(sim), cluster_(cluster), wants_checkpoints_(wants_checkpoints) {
  const std::vector<std::vector<Operation>> habits = {
      {&User::Create},
      {&User::Fork},
      {&User::Fork, &User::Scale},
      {&User::MakeBranch, &User::StartFromBranch},
      {&User::SuspendOrResume, &User::SuspendOrResume, &User::Wake},
      {&User::MakeBranch, &User::RollBack, &User::RollBack},
      {&User::SetOrRemoveCheckpointPolicy},
      {&User::Claim},
      {&User::Drain, &User::Drain},
      {&User::Delete}};
  for (size_t count = 2 + sim_.Below(3); count > 0; --count) {
    std::ranges::copy(sim_.Pick(habits), std::back_inserter(operations_));
  }
  ApplySecret(kSecretName, "value", kSecretValue);
}

std::string User::Act() {
  for (int tries = 0; tries < 8 && names_ > 0; ++tries) {
    if (const auto name = (this->*sim_.Pick(operations_))()) return *name;
  }
  return Create().value_or("");
}

template <typename Pointer>
Pointer User::Pick(const std::map<std::string, Pointer>& objects, const auto& passes) {
  std::vector<Pointer> choices;
  for (const auto& [name, object] : objects) {
    if (object->deleting || !object->Label(op::kPoolLabel).empty() ||
        !object->Label(op::kCheckpointLabel).empty())
      continue;
    if (passes(*object)) choices.push_back(object);
  }
  return choices.empty() ? nullptr : sim_.Pick(choices);
}

op::SandboxPtr User::PickVm() {
  return Pick(cluster_.sandboxes(),
              [](auto& each) { return !each.is_group() && !each.finished(); });
}

op::BranchPtr User::PickBranch() {
  return Pick(cluster_.branches(), [](auto& each) { return !each.status.failed; });
}

std::string User::Apply(const kube::Resource& resource, const char* kind, Json spec) {
  const std::string name = Cat(resource.plural == "sandboxes"  ? "s"
                               : resource.plural == "branches" ? "b"
                                                               : "p",
                               ++names_);
  if (sim_.tracing()) sim_.Trace("USER applies ", kind, " ", name, " ", kube::Serialize(spec));
  (void)cluster_.client().Create(resource, kUserNamespace,
                                 {{"apiVersion", resource.api_version},
                                  {"kind", kind},
                                  {"metadata", {{"name", name}}},
                                  {"spec", std::move(spec)}});
  return name;
}

std::string User::ApplySandbox(Json spec, bool may_be_group) {
  if (sim_.OneIn(4)) {
    Json& variable = spec["env"].emplace_back(Json{{"name", "PASSWORD"}});
    variable["valueFrom"]["secretKeyRef"] = {{"name", kSecretName}, {"key", "value"}};
  }
  if (sim_.OneIn(2)) spec["secretInheritance"] = "inherit";
  if (sim_.OneIn(10)) spec["idleTimeout"] = "1s";
  if (wants_checkpoints_) spec["checkpoint"] = CheckpointPolicy();
  if (may_be_group && sim_.OneIn(2)) {
    spec["replicas"] = 1 + sim_.Below(3);
    spec["forkPointRetention"] = sim_.OneIn(8) ? "1s" : "Forever";
  }
  return Apply(op::kSandboxes, op::Sandbox::kKind, std::move(spec));
}

void User::ApplySecret(const std::string& name, const char* key, std::string value) {
  (void)cluster_.client().Create(kube::kSecrets, kUserNamespace,
                                 {{"apiVersion", "v1"},
                                  {"kind", "Secret"},
                                  {"metadata", {{"name", name}}},
                                  {"stringData", {{key, std::move(value)}}}});
}

std::string User::ApplyPullSecret() {
  const bool bad = !sim_.OneIn(3);
  const std::string name = Cat(bad ? kBadSecretPrefix : "good-", ++names_);
  ApplySecret(name, op::kDockerConfigKey, bad ? BadDockerConfig(sim_) : DockerConfig("{}"));
  return name;
}

Json User::CheckpointPolicy() {
  Json policy{{"interval", "30s"}, {"failoverAfter", "40s"}};
  if (sim_.OneIn(3)) policy["repository"] = "registry.example/checkpoints";
  return policy;
}

void User::Patch(const op::Sandbox& sandbox, Json patch) {
  if (sim_.tracing()) sim_.Trace("USER patches ", sandbox.name, " ", kube::Serialize(patch));
  (void)cluster_.client().Patch({op::kSandboxes, sandbox.ns, sandbox.name}, std::move(patch));
}

std::optional<std::string> User::Create() {
  Json spec{{"source", {{"image", sim_.OneIn(2) ? "busybox" : Cat("busybox@", kImageDigest)}}}};
  if (names_ > 0 && sim_.OneIn(4)) spec["imagePullSecrets"][0]["name"] = ApplyPullSecret();
  return ApplySandbox(std::move(spec), /*may_be_group=*/false);
}

std::string User::StartByDigestOn(const std::string& node) {
  return Apply(op::kSandboxes, op::Sandbox::kKind,
               {{"source", {{"image", Cat("busybox@", kImageDigest)}}},
                {"nodeSelector", {{kHostnameLabel, node}}}});
}

std::optional<std::string> User::Fork() {
  const op::SandboxPtr source = PickVm();
  if (!source) return std::nullopt;
  return ApplySandbox(From("fromSandbox", source->name), /*may_be_group=*/true);
}

std::optional<std::string> User::Scale() {
  const op::SandboxPtr group =
      Pick(cluster_.sandboxes(), [](auto& each) { return each.is_group() && !each.finished(); });
  if (!group) return std::nullopt;
  Patch(*group, {{"spec", {{"replicas", sim_.Below(5)}}}});
  return group->name;
}

std::optional<std::string> User::MakeBranch() {
  const op::SandboxPtr source = PickVm();
  if (!source) return std::nullopt;
  Json spec = From("fromSandbox", source->name);
  if (!sim_.OneIn(3)) spec["secretInheritance"] = "inherit";
  if (sim_.OneIn(4)) spec["publish"] = "registry.example/branch:latest";
  return Apply(op::kBranches, op::Branch::kKind, std::move(spec));
}

std::optional<std::string> User::StartFromBranch() {
  const op::BranchPtr branch = PickBranch();
  if (!branch) return std::nullopt;
  return ApplySandbox(From("fromBranch", branch->name), /*may_be_group=*/true);
}

std::optional<std::string> User::SuspendOrResume() {
  op::SandboxPtr sandbox = Pick(cluster_.sandboxes(), [](auto& each) { return each.spec.suspend; });
  if (!sandbox || sim_.OneIn(4)) {
    sandbox = Pick(cluster_.sandboxes(), [](auto& each) { return !each.finished(); });
  }
  if (!sandbox) return std::nullopt;
  Patch(*sandbox, {{"spec", {{"suspend", !sandbox->spec.suspend}}}});
  return sandbox->name;
}

// As a request through the gateway does, on the node that the status names.
std::optional<std::string> User::Wake() {
  const op::SandboxPtr sandbox = Pick(cluster_.sandboxes(), [](const op::Sandbox& each) {
    return each.is_up() && !each.is_group() && !each.spec.idle_timeout.empty();
  });
  if (!sandbox) return std::nullopt;
  for (Machine& machine : cluster_.machines()) {
    Machine::Husk* husk = machine.husk();
    if (machine.name() != sandbox->status.node_name || husk == nullptr) continue;
    sim_.Trace("USER sends a request to ", sandbox->name);
    sim_.scheduler().Spawn(husk->process, [husk, sandbox] {
      husk::ResumeRequest wake;
      wake.mutable_ref()->set_ns(sandbox->ns);
      wake.mutable_ref()->set_id(sandbox->uid);
      if (const auto guest = husk->node->Find(wake.ref())) (void)guest->ConnectToAgent(&wake);
    });
  }
  return sandbox->name;
}

std::optional<std::string> User::RollBack() {
  const op::SandboxPtr sandbox = PickVm();
  const op::BranchPtr branch = PickBranch();
  if (!sandbox || !branch) return std::nullopt;
  const std::string request = Cat(branch->name, "/", ++names_);
  Patch(*sandbox, {{"metadata", {{"annotations", {{op::kRollbackAnnotation, request}}}}}});
  return sandbox->name;
}

std::optional<std::string> User::SetOrRemoveCheckpointPolicy() {
  const op::SandboxPtr sandbox = PickVm();
  if (!sandbox) return std::nullopt;
  const Json policy = sandbox->spec.checkpoint && sim_.OneIn(2) ? Json() : CheckpointPolicy();
  Patch(*sandbox, {{"spec", {{"checkpoint", policy}}}});
  return sandbox->name;
}

std::optional<std::string> User::Claim() {
  const op::PoolPtr pool = Pick(cluster_.pools(), [](auto&) { return true; });
  if (pool) return ApplySandbox(From("fromPool", pool->name), /*may_be_group=*/false);
  return Apply(op::kPools, op::Pool::kKind,
               {{"replicas", 1 + sim_.Below(2)}, {"template", {{"image", "busybox"}}}});
}

// One node at a time, as `kubectl drain` or Karpenter does it. A second drain calls off the first.
std::optional<std::string> User::Drain() {
  if (cluster_.machines().size() < 2) return std::nullopt;
  const std::string& drained = sim_.Pick(cluster_.machines()).name();
  const bool by_taint = sim_.OneIn(3);
  sim_.Trace(by_taint ? "KARPENTER takes " : "USER drains ", drained, ", and the others are open");
  for (const Machine& machine : cluster_.machines()) {
    kube::Json spec{{"unschedulable", machine.name() == drained}, {"taints", nullptr}};
    if (by_taint && machine.name() == drained)
      spec["taints"].push_back({{"key", "karpenter.sh/disrupted"}});
    (void)cluster_.client().Patch({kube::kNodes, "", machine.name()}, {{"spec", spec}});
  }
  for (const ObjectPtr& pod : cluster_.api_server().All(kube::kPods)) {
    const std::string name = kube::StringAt(*pod, {"metadata", "name"});
    if (kube::StringAt(*pod, {"spec", "nodeName"}) == drained) {
      if (!by_taint) (void)cluster_.api_server().Evict(kSystemNamespace, name);
    } else if (kube::Object(*pod).deleting) {
      (void)cluster_.client().Remove({kube::kPods, kSystemNamespace, name}, {.at_once = true});
    }
  }
  return "";
}

std::optional<std::string> User::Delete() {
  const auto remove = [&](const kube::Resource& resource,
                          const auto& objects) -> std::optional<std::string> {
    const auto object = Pick(objects, [](auto&) { return true; });
    if (!object) return std::nullopt;
    sim_.Trace("USER deletes ", object->name);
    (void)cluster_.client().Remove({resource, object->ns, object->name});
    return object->name;
  };
  if (sim_.OneIn(4)) return remove(op::kBranches, cluster_.branches());
  if (sim_.OneIn(4)) return remove(op::kPools, cluster_.pools());
  return remove(op::kSandboxes, cluster_.sandboxes());
}

void User::DeleteEverything() {
  sim_.Trace("USER deletes everything");
  for (const kube::Resource& resource : {op::kPools, op::kSandboxes, op::kBranches}) {
    for (const ObjectPtr& object : cluster_.api_server().All(resource)) {
      if (!kube::At(*object, {"metadata", "ownerReferences"}).empty()) continue;
      (void)cluster_.client().Remove(
          {resource, kUserNamespace, kube::StringAt(*object, {"metadata", "name"})});
    }
  }
}

}  // namespace ramet::sim
