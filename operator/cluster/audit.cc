#include "operator/cluster/audit.h"

#include <nlohmann/json.hpp>

#include "lib/base/log.h"

namespace ramet::op {
namespace {

std::string NameIn(const std::optional<Named>& named) { return named.value_or(Named{}).name; }
const char* Flag(bool holds) { return holds ? "true" : ""; }

bool NewlyRejected(const CommonStatus& before, const CommonStatus& after) {
  return IsTrue(after, "Rejected") && !IsTrue(before, "Rejected");
}

}  // namespace

void Audit(const char* action, const char* kind, const kube::Object& object,
           const AuditFields& details) {
  kube::Json line{{"audit", action},     {"time", kube::FormatMicroTime(WallClock::now())},
                  {"kind", kind},        {"namespace", object.ns},
                  {"name", object.name}, {"uid", object.uid}};
  for (const auto& [name, value] : details) {
    if (!value.empty()) line[name] = Printable(value, 256);
  }
  Log(LogLevel::kAudit, kube::Serialize(line));
}

void Audit(const Sandbox& sandbox, const Status& after) {
  const Status& before = sandbox.status;
  const Source& source = sandbox.spec.source;
  const auto audit = [&](const char* action) {
    Audit(action, Sandbox::kKind, sandbox,
          {{"image", source.image},
           {"fromSandbox", NameIn(source.from_sandbox)},
           {"fromBranch", NameIn(source.from_branch)},
           {"fromPool", NameIn(source.from_pool)},
           {"fromBuild", NameIn(source.from_build)},
           {"owner", sandbox.owner_name},
           {"node", after.node_name},
           {"holdsSecrets", Flag(after.holds_secrets)}});
  };
  if (source.from_sandbox && !sandbox.claims_to_be_child() && after.fork_point &&
      !before.fork_point) {
    audit("fork");
  }
  if (!sandbox.is_group() && after.ready_time != before.ready_time) audit("start");
  if (NewlyRejected(before, after)) audit("reject");
  if (after.failover != before.failover) audit("failover");
  if (after.rollback && after.rollback != before.rollback && !after.rollback->failure) {
    Audit("rollback", Sandbox::kKind, sandbox, {{"toBranch", after.branch}});
  }
}

void Audit(const Branch& branch, const BranchStatus& after) {
  const auto audit = [&](const char* action) {
    Audit(action, Branch::kKind, branch,
          {{"fromSandbox", NameIn(branch.spec.source.from_sandbox)},
           {"artifact", branch.spec.source.artifact},
           {"digest", after.digest},
           {"published", after.published},
           {"holdsSecrets", Flag(after.holds_secrets)}});
  };
  if (after.digest != branch.status.digest) audit("branch");
  if (after.published != branch.status.published) audit("publish");
  if (NewlyRejected(branch.status, after)) audit("reject");
}

}  // namespace ramet::op
