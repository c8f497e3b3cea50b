#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cli/branch/commands.h"
#include "cli/branch/new_branch.h"
#include "cli/client/branch.h"
#include "cli/client/sandbox.h"
#include "cli/command/await.h"
#include "cli/command/flags.h"
#include "cli/command/output.h"

namespace ramet::cli {
namespace {

constexpr const char* kCreateExamples = R"(  # A checkpoint that pruning leaves alone
  kubectl ramet branch create agent --name good --keep

  # One that outlives its node
  kubectl ramet branch create agent --publish registry.example/team/agent:v1

It waits until the Branch is Ready, and prints its name.)";

class BranchCreate : public Command {
 public:
  Usage Describe() override {
    return {"branch create",
            "Checkpoint a sandbox",
            kCreateExamples,
            {{"SOURCE", "", "A running or suspended sandbox", &source_},
             {"--name", "NAME", "By default the source's, with a random ending", &name_},
             {"--label", "NAME=VALUE", "A label; repeatable", &labels_},
             {"--keep", "", "Protect it from `branch prune`", &keep_},
             {"--inherit-secrets", "", "Allow a source that holds secrets", &inherit_secrets_},
             {"--publish", "REFERENCE", "Push it to an OCI registry", &publish_},
             {"--registry-secret", "NAME", "A Secret with credentials; repeatable", &secrets_},
             DryRunOption(dry_run_),
             TimeoutOption(timeout_)}};
  }

  Result<int> Run(const Globals& globals) override {
    const Deadline deadline = TRY(ParseDeadline(timeout_));
    const std::string source = SandboxName(source_.value_or(""));
    if (keep_) labels_.emplace_back("ramet.dev/keep=true");
    kube::Json manifest = TRY(BranchManifest(name_.value_or(TRY(GenerateName(source))), labels_));
    kube::Json& spec = manifest["spec"];
    spec["source"]["fromSandbox"]["name"] = source;
    if (inherit_secrets_) spec["secretInheritance"] = "inherit";
    if (publish_) spec["publish"] = *publish_;
    for (const std::string& name : secrets_) spec["registrySecrets"].push_back({{"name", name}});
    if (dry_run_) return PrintManifest(std::move(manifest), globals);

    const Cluster cluster = TRY(globals.Connect());
    TRY(GetSandboxWithDisk(cluster, source));
    const kube::Json created = TRY(CreateBranch(cluster, manifest));
    TRY(ReportBranch(globals, TRY(Await(cluster, kBranches, created, deadline))));
    return 0;
  }

 private:
  std::optional<std::string> source_;
  std::optional<std::string> name_;
  std::vector<std::string> labels_;
  bool keep_ = false;
  bool inherit_secrets_ = false;
  std::optional<std::string> publish_;
  std::vector<std::string> secrets_;
  bool dry_run_ = false;
  std::optional<std::string> timeout_;
};

}  // namespace

std::unique_ptr<Command> BranchCreateCommand() { return std::make_unique<BranchCreate>(); }

}  // namespace ramet::cli
