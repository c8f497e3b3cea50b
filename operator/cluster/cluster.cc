#include "operator/cluster/cluster.h"

#include <nlohmann/json.hpp>

#include "lib/base/log.h"
#include "lib/http/base64.h"
#include "operator/api/children.h"

namespace ramet::op {
namespace {

using kube::Json;

kube::Ref RefTo(const Sandbox& sandbox, const char* subresource = "") {
  return {kSandboxes, sandbox.ns, sandbox.name, subresource};
}

std::vector<std::string> IndexTerms(const Sandbox& sandbox) {
  std::vector<std::string> terms{"uid/" + sandbox.uid};
  if (!sandbox.owner_uid.empty())
    terms.push_back(Cat("owner/", sandbox.ns, "/", sandbox.owner_uid));
  const auto& source = sandbox.spec.source.from_sandbox;
  if (source && !sandbox.status.fork_snapshot_taken && !sandbox.finished()) {
    terms.push_back(Cat("source/", sandbox.ns, "/", source->name));
  }
  if (const auto& branch = sandbox.spec.source.from_branch;
      branch && sandbox.status.phase <= Phase::kStarting) {
    terms.push_back(Cat("branch/", sandbox.ns, "/", branch->name));
  }
  if (const auto& pool = sandbox.spec.source.from_pool;
      pool && sandbox.status.phase <= Phase::kStarting) {
    terms.push_back(Cat("pool/", sandbox.ns, "/", pool->name));
    terms.push_back(Cat("branch/", sandbox.ns, "/", sandbox.status.branch));
  }
  if (const auto& build = sandbox.spec.source.from_build;
      build && sandbox.status.phase <= Phase::kStarting) {
    terms.push_back(Cat("build/", sandbox.ns, "/", build->name));
    terms.push_back(Cat("branch/", sandbox.ns, "/", sandbox.status.branch));
  }
  for (const Port& port : sandbox.spec.ports) {
    for (const Port::Client& client : ClientsNamedBy(port, sandbox.ns)) {
      if (std::ranges::count(terms, "open/" + client.ns) == 0) terms.push_back("open/" + client.ns);
    }
  }
  return terms;
}

std::vector<std::string> BranchTerms(const Branch& branch) {
  std::vector terms{branch.uid, "owner/" + branch.owner_uid};
  if (const std::string_view step = branch.Label(kStepLabel); !step.empty())
    terms.push_back(Cat("step/", branch.ns, "/", step));
  return terms;
}

std::vector<std::string> BuildTerms(const Build& build) {
  return {build.uid, Cat("template/", build.ns, "/", TemplateId(build.template_name)),
          Cat("result/", build.ns, "/", build.status.branch)};
}

template <typename T>
std::shared_ptr<const T> First(const std::vector<std::shared_ptr<const T>>& found) {
  return found.empty() ? nullptr : found.front();
}

Json OwnedByPool(const Pool& pool, const char* kind, const std::string& name, Json spec) {
  return {{"apiVersion", kSandboxes.api_version},
          {"kind", kind},
          {"metadata",
           {{"name", name},
            {"labels", {{kPoolLabel, pool.name}}},
            {"ownerReferences", Json::array({OwnerReference(pool, Pool::kKind)})}}},
          {"spec", std::move(spec)}};
}

template <typename T>
Result<> DeleteAndRemember(const kube::Client& client, const kube::Resource& resource,
                           const T& object, kube::Cache<T>& cache) {
  const Result<Json> reply = client.Delete({resource, object.ns, object.name}, {.uid = object.uid});
  if (!reply) {
    if (kube::IsNotFound(reply.error()) || kube::IsConflict(reply.error())) return {};
    return reply.error();
  }
  if (!kube::At(*reply, {"metadata", "finalizers"}).empty()) cache.Remember(*reply);
  return {};
}

Json StatusUpdate(const kube::Object& object, const char* kind, Json status) {
  return {{"apiVersion", kSandboxes.api_version},
          {"kind", kind},
          {"metadata", {{"name", object.name}, {"resourceVersion", object.resource_version}}},
          {"status", std::move(status)}};
}

Json FinalizerPatch(const kube::Object& object, bool present) {
  std::vector<std::string> finalizers = object.finalizers;
  std::erase(finalizers, kFinalizer);
  if (present) finalizers.emplace_back(kFinalizer);
  return {{"metadata", {{"finalizers", finalizers}, {"resourceVersion", object.resource_version}}}};
}

}  // namespace

Cluster::Cluster(const kube::Client& client, const Hooks& hooks)
    : client_(client),
      sandboxes_(client, {.resource = kSandboxes},
                 {.index = IndexTerms, .on_change = hooks.on_sandbox, .on_error = LogError}),
      branches_(client, {.resource = kBranches},
                {.index = BranchTerms, .on_change = hooks.on_branch, .on_error = LogError}),
      pools_(client, {.resource = kPools},
             {.index = [](const Pool& pool) { return std::vector{pool.uid}; },
              .on_change = hooks.on_pool,
              .on_error = LogError}),
      builds_(client, {.resource = kBuilds},
              {.index = BuildTerms, .on_change = hooks.on_build, .on_error = LogError}),
      namespaces_(client, {.resource = kube::kNamespaces, .metadata_only = true},
                  {.on_change =
                       [hooks](const auto& before, const auto& after) {
                         if (hooks.on_namespace_deleted && (!after || after->deleting))
                           hooks.on_namespace_deleted();
                         const auto annotations_of = [](const auto& ns) {
                           return ns ? Labels(ns->annotations.begin(), ns->annotations.end())
                                     : Labels();
                         };
                         if (hooks.on_namespace_annotations &&
                             annotations_of(before) != annotations_of(after))
                           hooks.on_namespace_annotations();
                       },
                   .on_error = LogError}) {}

Result<> Cluster::Start(Deadline deadline) {
  sandboxes_.Start();
  branches_.Start();
  pools_.Start();
  builds_.Start();
  namespaces_.Start();
  TRY(builds_.WaitForSync(deadline));
  TRY(pools_.WaitForSync(deadline));
  TRY(branches_.WaitForSync(deadline));
  TRY(sandboxes_.WaitForSync(deadline));
  return namespaces_.WaitForSync(deadline);
}

SandboxPtr Cluster::Get(const std::string& ns, const std::string& name) const {
  return sandboxes_.Get(kube::KeyOf(ns, name));
}

SandboxPtr Cluster::SandboxWithUid(const std::string& uid) const {
  return First(sandboxes_.Find("uid/" + uid));
}

SandboxPtr Cluster::GroupOf(const Sandbox& sandbox) const {
  if (sandbox.owner_uid.empty()) return nullptr;
  SandboxPtr group = Get(sandbox.ns, sandbox.owner_name);
  return group && group->uid == sandbox.owner_uid && group->is_group() ? group : nullptr;
}

std::vector<SandboxPtr> Cluster::OwnedBy(const kube::Object& owner) const {
  return sandboxes_.Find(Cat("owner/", owner.ns, "/", owner.uid));
}

std::vector<SandboxPtr> Cluster::WaitingFor(const Sandbox& source) const {
  return sandboxes_.Find("source/" + source.key());
}

std::vector<SandboxPtr> Cluster::OpenTo(const std::string& ns) const {
  return sandboxes_.Find("open/" + ns);
}

BranchPtr Cluster::BranchWithUid(const std::string& uid) const {
  return First(branches_.Find(uid));
}

std::vector<SandboxPtr> Cluster::WaitingFor(const Branch& source) const {
  return sandboxes_.Find("branch/" + source.key());
}

PoolPtr Cluster::PoolWithUid(const std::string& uid) const { return First(pools_.Find(uid)); }

std::vector<SandboxPtr> Cluster::WaitingFor(const Pool& source) const {
  return sandboxes_.Find("pool/" + source.key());
}

std::vector<BranchPtr> Cluster::BranchesOf(const kube::Object& owner) const {
  std::vector<BranchPtr> found = branches_.Find("owner/" + owner.uid);
  std::erase_if(found, [&](const BranchPtr& branch) { return branch->ns != owner.ns; });
  return found;
}

Result<> Cluster::CreateBuilder(const Pool& pool, const std::string& name) {
  const Json builder = OwnedByPool(pool, Sandbox::kKind, name, Encode(pool.builder));
  sandboxes_.Remember(TRY(client_.Create(kSandboxes, pool.ns, builder)));
  return {};
}

Result<> Cluster::CreateTemplate(const Pool& pool, const std::string& name) {
  Json spec;
  spec["source"]["fromSandbox"]["name"] = name;
  Json branch = OwnedByPool(pool, Branch::kKind, name, std::move(spec));
  branch["metadata"]["labels"][kKeepLabel] = "true";
  branches_.Remember(TRY(client_.Create(kBranches, pool.ns, branch)));
  return {};
}

Result<> Cluster::CreateCheckpoint(const Sandbox& sandbox, const std::string& name,
                                   BranchSpec spec) {
  spec.source.from_sandbox = Named{sandbox.name};
  const Json metadata{{"name", name},
                      {"labels", {{kCheckpointLabel, sandbox.name}, {kKeepLabel, "true"}}},
                      {"ownerReferences", Json::array({OwnerReference(sandbox, Sandbox::kKind)})}};
  branches_.Remember(TRY(client_.Create(kBranches, sandbox.ns,
                                        {{"apiVersion", kBranches.api_version},
                                         {"kind", Branch::kKind},
                                         {"metadata", metadata},
                                         {"spec", Encode(spec)}})));
  return {};
}

std::string Cluster::NamespaceAnnotation(const std::string& ns, const char* name) const {
  const auto found = namespaces_.Get(ns);
  return std::string(found ? found->Annotation(name) : "");
}

std::string Cluster::NamespaceUid(const std::string& ns) const {
  const auto found = namespaces_.Get(ns);
  return found ? found->uid : "";
}

Labels Cluster::NamespacesAnnotated(const char* name) const {
  Labels values;
  for (const auto& ns : namespaces_.All()) {
    for (const auto& [key, value] : ns->annotations) {
      if (key == name) values[ns->name] = value;
    }
  }
  return values;
}

Result<PoolPtr> Cluster::WriteStatus(const Pool& pool, const PoolStatus& status) {
  const Json object = StatusUpdate(pool, Pool::kKind, Encode(status));
  return pools_.Remember(TRY(client_.Update({kPools, pool.ns, pool.name, "status"}, object)));
}

Result<BuildPtr> Cluster::WriteStatus(const Build& build, const BuildStatus& status) {
  const Json object = StatusUpdate(build, Build::kKind, Encode(status));
  return builds_.Remember(TRY(client_.Update({kBuilds, build.ns, build.name, "status"}, object)));
}

Result<BranchPtr> Cluster::WriteStatus(const Branch& branch, const BranchStatus& status) {
  const Json object = StatusUpdate(branch, Branch::kKind, Encode(status));
  return branches_.Remember(
      TRY(client_.Update({kBranches, branch.ns, branch.name, "status"}, object)));
}

Result<BranchPtr> Cluster::SetFinalizer(const Branch& branch, bool present) {
  return branches_.Remember(
      TRY(client_.Patch({kBranches, branch.ns, branch.name}, FinalizerPatch(branch, present))));
}

Result<SandboxPtr> Cluster::WriteStatus(const Sandbox& sandbox, const Status& status) {
  const Json object = StatusUpdate(sandbox, Sandbox::kKind, Encode(status));
  return sandboxes_.Remember(TRY(client_.Update(RefTo(sandbox, "status"), object)));
}

Result<SandboxPtr> Cluster::SetFinalizer(const Sandbox& sandbox, bool present) {
  return sandboxes_.Remember(TRY(client_.Patch(RefTo(sandbox), FinalizerPatch(sandbox, present))));
}

Result<SandboxPtr> Cluster::CreateChild(const Sandbox& group, int64_t index) {
  const std::string name = ChildName(group.name, index);
  if (SandboxPtr existing = Get(group.ns, name)) return existing;
  Json metadata{{"name", name},
                {"labels", {{kGroupLabel, group.name}, {kIndexLabel, Cat(index)}}},
                {"ownerReferences", Json::array({OwnerReference(group, Sandbox::kKind)})},
                {"finalizers", Json::array({kFinalizer})}};
  const Source& source = group.spec.source;
  if (source.from_sandbox) metadata["labels"][kForkedFromLabel] = source.from_sandbox->name;
  if (source.from_branch) metadata["labels"][kBranchLabel] = source.from_branch->name;
  if (group.spec.network) {
    metadata["annotations"][kGroupNetworkAnnotation] = kube::Serialize(Encode(*group.spec.network));
  }
  Result<Json> child = client_.Create(kSandboxes, group.ns,
                                      {{"apiVersion", kSandboxes.api_version},
                                       {"kind", "Sandbox"},
                                       {"metadata", std::move(metadata)},
                                       {"spec", Encode(ChildSpec(group.spec))}});
  if (!child && kube::IsConflict(child.error())) child = client_.Get({kSandboxes, group.ns, name});
  return sandboxes_.Remember(TRY(std::move(child)));
}

Result<> Cluster::PropagateNetwork(const Sandbox& group, const Sandbox& child) {
  const Json network = group.spec.network ? Encode(*group.spec.network) : Json();
  Json patch;
  patch["metadata"]["uid"] = child.uid;
  patch["metadata"]["annotations"][kGroupNetworkAnnotation] =
      network.is_null() ? Json() : Json(kube::Serialize(network));
  patch["spec"]["network"] = network;
  Result<Json> patched = client_.Patch(RefTo(child), patch);
  if (!patched && kube::IsNotFound(patched.error())) return {};
  sandboxes_.Remember(TRY(std::move(patched)));
  return {};
}

Result<> Cluster::Delete(const Sandbox& sandbox) {
  return DeleteAndRemember(client_, kSandboxes, sandbox, sandboxes_);
}

Result<> Cluster::Delete(const Branch& branch) {
  return DeleteAndRemember(client_, kBranches, branch, branches_);
}

Result<SecretData> Cluster::ReadSecret(const std::string& ns, const std::string& name) const {
  const Json secret = TRY(client_.Get({kube::kSecrets, ns, name}));
  SecretData data;
  for (const auto& [key, value] : kube::At(secret, {"data"}).items()) {
    data[key] = TRY(http::DecodeBase64(kube::StringAt(value, {})));
  }
  return data;
}

Result<std::vector<Named>> Cluster::ReadDefaultPullSecrets(const std::string& ns) const {
  Result<Json> found = client_.Get({{"v1", "serviceaccounts"}, ns, "default"});
  std::vector<Named> names;
  if (!found && kube::IsNotFound(found.error())) return names;
  const Json account = TRY(std::move(found));
  for (const Json& secret : kube::At(account, {"imagePullSecrets"})) {
    names.push_back({kube::StringAt(secret, {"name"})});
  }
  return names;
}

Result<std::set<std::string>> Cluster::ListUids(const std::string& ns) const {
  std::set<std::string> uids;
  for (const kube::Resource& resource : {kSandboxes, kBranches, kPools}) {
    TRY(client_.List({.resource = resource, .ns = ns, .metadata_only = true},
                     [&](const Json& object) {
                       uids.insert(kube::StringAt(object, {"metadata", "uid"}));
                     }));
  }
  return uids;
}

Result<bool> Cluster::IsCurrent(const Sandbox& sandbox) const {
  Result<Json> live = client_.Get(RefTo(sandbox));
  if (!live && kube::IsNotFound(live.error())) return false;
  return kube::Object(TRY(std::move(live))).resource_version == sandbox.resource_version;
}

Result<bool> Cluster::NodeIsGone(const std::string& name) const {
  const Result<Json> live = client_.Get({kube::kNodes, "", name});
  if (!live && !kube::IsNotFound(live.error())) return live.error();
  return !live;
}

Result<bool> Cluster::NamespaceHasEnded(const std::string& ns) const {
  if (const auto cached = namespaces_.Get(ns); cached && !cached->deleting) return false;
  Result<Json> live = client_.Get({kube::kNamespaces, "", ns});
  if (!live && kube::IsNotFound(live.error())) return true;
  return kube::Object(TRY(std::move(live))).deleting;
}

}  // namespace ramet::op
