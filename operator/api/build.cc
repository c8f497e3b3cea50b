#include "operator/api/build.h"

#include "lib/base/sha256.h"
#include "operator/api/reason.h"

namespace ramet::op {

bool Build::serves() const {
  return !deleting && !status.branch.empty() && !HasReason(status, Reason::kBranchLost);
}

std::string TemplateId(const std::string& name) { return "t" + Sha256(name).substr(0, 19); }

std::map<std::string, BuildPtr> ResolveTags(const std::vector<BuildPtr>& builds) {
  const auto order = [](const Build& build) {
    return std::tie(build.status.finish_time, build.created, build.uid);
  };
  std::map<std::string, BuildPtr> tags;
  for (const BuildPtr& build : builds) {
    if (!build->serves()) continue;
    for (const std::string& tag : build->tags) {
      BuildPtr& latest = tags[tag];
      if (!latest || order(*latest) < order(*build)) latest = build;
    }
  }
  return tags;
}

}  // namespace ramet::op
