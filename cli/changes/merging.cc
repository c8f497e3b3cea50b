#include "cli/changes/merging.h"

#include <nlohmann/json.hpp>

#include "cli/changes/client.h"
#include "cli/client/branch.h"
#include "cli/client/sandbox.h"
#include "cli/command/await.h"

namespace ramet::cli {
namespace {

// With the UID of the target.
constexpr const char* kBeforeMergeLabel = "ramet.dev/before-merge-into";

class Merging {
 public:
  Merging(const Cluster& cluster, const MergeOptions& options, const std::stop_token& stop)
      : cluster_(cluster), options_(options), stop_(stop) {}

  Result<kube::Json> Run() {
    TRY(FindSides());
    kube::Json plan = TRY(Call({{"dryRun", true}}));
    if (options_.dry_run || IsBlocked(plan) || plan["changes"].empty()) return plan;

    const kube::Object undo(TRY(SaveTarget()));
    Result<kube::Json> result = Call({{"undoBranch", undo.uid}});
    if (result && (*result)["merged"] == true) {
      (*result)["branch"] = undo.name;
      return result;
    }
    if (!result && result.error().code != kTurnedDown) {
      return Fail(result.error().message, "\n", name_, " has all of the merge or none of it. ",
                  "`kubectl ramet diff branch/", undo.name, " ", name_, "` shows which.");
    }
    Discard(undo);
    return result ? result : Fail(result.error().message, "\n", name_, " was left as it was.");
  }

 private:
  Result<> FindSides() {
    target_ = TRY(GetLiveSandbox(cluster_, name_));
    if (!options_.dry_run && kube::BoolAt(target_, {"spec", "suspend"})) {
      return Fail("sandbox ", name_, " is suspended; resume it first");
    }
    if (!options_.dry_run) TRY(CheckSecrets(target_, "so would the Branch that undoes the merge"));
    own_ = TRY(SideOf(cluster_, target_));
    for (const std::string& name : options_.sources) {
      const kube::Json source = TRY(GetSandboxOrBranch(cluster_, name));
      TRY(CheckSecrets(source, "so would " + name_));
      sources_.push_back(TRY(SideOf(cluster_, source)));
    }
    return {};
  }

  // The node checks this too, but knows no flag.
  Result<> CheckSecrets(const kube::Json& sandbox, const std::string& consequence) const {
    if (options_.inherit_secrets || !kube::BoolAt(sandbox, {"status", "holdsSecrets"})) return {};
    return Fail(kube::StringAt(sandbox, {"metadata", "name"}), " holds secrets, and ", consequence,
                "\nThe flag is --inherit-secrets.");
  }

  Result<kube::Json> Call(kube::Json body) const {
    body.update({{"sources", sources_},
                 {"paths", options_.paths},
                 {"resolution", options_.resolution},
                 {"force", options_.force},
                 {"inheritSecrets", options_.inherit_secrets}});
    kube::Json result{
        {"changes", kube::Json::array()}, {"conflicts", kube::Json::array()}, {"merged", false}};
    const auto gather = [&](const kube::Json& event) -> Result<> {
      if (event.contains("change")) result["changes"].push_back(event["change"]);
      if (event.contains("conflict")) result["conflicts"].push_back(event["conflict"]);
      if (event.contains("merged")) result["merged"] = true;
      return {};
    };
    const Result<> ended = Compare(cluster_, "Merge", own_, body, gather, stop_);
    if (!ended && result["merged"] != true) return ended.error();
    return result;
  }

  Result<kube::Json> SaveTarget() const {
    kube::Json manifest{{"apiVersion", kBranches.api_version}, {"kind", "Branch"}};
    manifest["metadata"]["name"] = TRY(GenerateName(name_.substr(0, 40) + "-premerge"));
    manifest["metadata"]["labels"][kBeforeMergeLabel] = own_["sandbox"];
    manifest["spec"]["source"]["fromSandbox"]["name"] = name_;
    if (options_.inherit_secrets) manifest["spec"]["secretInheritance"] = "inherit";
    const kube::Json created = TRY(cluster_.client.Create(kBranches, cluster_.ns, manifest));
    Result<kube::Json> branch =
        Await(cluster_, kBranches, created, options_.deadline, IsSettled, /*silent=*/true);
    if (branch && IsReady(*branch)) return branch;
    Discard(kube::Object(created));
    return Fail("save ", name_,
                " first: ", branch ? DescribeState(*branch) : branch.error().message, "\n", name_,
                " was left as it was.");
  }

  // If this fails, `branch prune` finds it.
  void Discard(const kube::Object& branch) const {
    (void)cluster_.client.Remove({kBranches, cluster_.ns, branch.name}, {.uid = branch.uid});
  }

  const Cluster& cluster_;
  const MergeOptions& options_;
  const std::stop_token& stop_;
  const std::string name_ = SandboxName(options_.target);
  kube::Json target_;
  kube::Json own_;
  std::vector<kube::Json> sources_;
};

}  // namespace

Result<kube::Json> MergeSandboxes(const Cluster& cluster, const MergeOptions& options,
                                  const std::stop_token& stop) {
  return Merging(cluster, options, stop).Run();
}

bool IsBlocked(const kube::Json& result) {
  return std::ranges::any_of(kube::At(result, {"conflicts"}), [](const kube::Json& conflict) {
    return !kube::BoolAt(conflict, {"resolved"});
  });
}

}  // namespace ramet::cli
