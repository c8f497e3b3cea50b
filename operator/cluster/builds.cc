// The part of Cluster that is about TemplateBuilds and their cache.

#include <nlohmann/json.hpp>

#include "operator/cluster/cluster.h"

namespace ramet::op {

BuildPtr Cluster::BuildWithUid(const std::string& uid) const {
  const std::vector<BuildPtr> found = builds_.Find(uid);
  return found.empty() ? nullptr : found.front();
}

std::vector<BuildPtr> Cluster::BuildsOf(const std::string& ns, const std::string& name) const {
  std::vector<BuildPtr> found = builds_.Find(Cat("template/", ns, "/", TemplateId(name)));
  if (found.empty()) found = builds_.Find(Cat("template/", ns, "/", name));
  std::erase_if(found, [](const BuildPtr& build) { return build->deleting; });
  return found;
}

std::vector<BuildPtr> Cluster::BuildsWith(const Branch& branch) const {
  return builds_.Find("result/" + branch.key());
}

std::vector<SandboxPtr> Cluster::WaitingFor(const Build& source) const {
  return sandboxes_.Find("build/" + source.key());
}

std::vector<BranchPtr> Cluster::BranchesOfStep(const std::string& ns,
                                               const std::string& key) const {
  return branches_.Find(Cat("step/", ns, "/", key));
}

Result<> Cluster::CreateBuilder(const Build& build, const std::string& name, const Spec& spec,
                                const std::string& step) {
  kube::Json builder{
      {"apiVersion", kSandboxes.api_version}, {"kind", Sandbox::kKind}, {"spec", Encode(spec)}};
  builder["metadata"] = {
      {"name", name},
      {"labels", {{kStepLabel, step}}},
      {"ownerReferences", kube::Json::array({OwnerReference(build, Build::kKind)})}};
  sandboxes_.Remember(TRY(client_.Create(kSandboxes, build.ns, builder)));
  return {};
}

Result<> Cluster::CreateStep(const Sandbox& builder, const std::string& name,
                             const std::string& key, bool fresh) {
  kube::Json branch{{"apiVersion", kBranches.api_version}, {"kind", Branch::kKind}};
  branch["metadata"] = {{"name", name}, {"labels", {{kStepLabel, key}, {kKeepLabel, "true"}}}};
  if (fresh) branch["metadata"]["labels"][kFreshLabel] = "true";
  branch["spec"]["source"]["fromSandbox"]["name"] = builder.name;
  branches_.Remember(TRY(client_.Create(kBranches, builder.ns, branch)));
  return {};
}

Result<> Cluster::RequestRestart(const Sandbox& builder) {
  kube::Json patch;
  patch["metadata"] = {{"uid", builder.uid}, {"annotations", {{kRestartAnnotation, "cpu"}}}};
  sandboxes_.Remember(TRY(client_.Patch({kSandboxes, builder.ns, builder.name}, patch)));
  return {};
}

Result<> Cluster::Collect(const Build& build) {
  return client_.Remove({kBuilds, build.ns, build.name}, {build.uid, build.resource_version});
}

Result<> Cluster::Collect(const Branch& step) {
  return client_.Remove({kBranches, step.ns, step.name}, {step.uid, step.resource_version});
}

Result<> Cluster::MarkUsed(const Branch& step) {
  kube::Json patch;
  patch["metadata"]["uid"] = step.uid;
  patch["metadata"]["annotations"][kUsedAnnotation] = kube::FormatTime(WallClock::now());
  branches_.Remember(TRY(client_.Patch({kBranches, step.ns, step.name}, patch)));
  return {};
}

}  // namespace ramet::op
