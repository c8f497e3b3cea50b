// One reconcile of one TemplateBuild.
#pragma once

#include "operator/build/plan.h"
#include "operator/reconcile/context.h"

namespace ramet::op {

const Rules& BuildRules();
void ApplyVerdict(const Verdict& verdict, int64_t generation, kube::Time now, BuildStatus& status);

struct BuildContext : ReconcileContext {
  BuildContext(const Dependencies& deps, const Build& build)
      : ReconcileContext(deps, build, Build::kKind, BuildRules()), build(build) {}

  // Adds to the log, whose oldest entries then go if it is too long.
  void Log(std::string text);
  // Each of these ends the build.
  Outcome Succeed(const std::string& branch);
  Outcome Fail(std::string message);

  // As it is stored.
  const Build& build;
  // What is to be stored.
  BuildStatus status = build.status;
};

}  // namespace ramet::op
