#include <nlohmann/json.hpp>

#include "cli/client/branch.h"
#include "cli/client/sandbox.h"
#include "cli/sandbox/commands.h"
#include "cli/sandbox/creator.h"

namespace ramet::cli {
namespace {

using kube::Json;

constexpr const char* kRunExamples = R"(  # From an image, with its own command or with yours
  kubectl ramet run agent --image python:3.12-slim --memory 1Gi
  kubectl ramet run web --image python:3.12-slim --ready http:8000/ -- python3 -m http.server

  # From a pool's warm member, or from a checkpoint
  kubectl ramet run mine --pool python --ttl 1h
  kubectl ramet run again --branch good --replicas 4

It waits until the sandbox is Ready, and prints its name. Nothing gets out of one from an
image unless you --allow it.)";

class Start : public Command {
 public:
  Usage Describe() override {
    Usage usage{"run",
                "Start a sandbox from an image, a pool, a build or a Branch",
                kRunExamples,
                {{"NAME", "", "For the new sandbox", &name_},
                 {"--image", "IMAGE", "An OCI reference", &image_},
                 {"--pool", "NAME", "A SandboxPool", &pool_},
                 {"--build", "NAME", "A TemplateBuild", &build_},
                 {"--branch", "NAME", "A Branch", &branch_},
                 {"--pull-secret", "NAME", "With --image; repeatable", &pull_secrets_}},
                &command_};
    creator_.AddOptions(usage);
    return usage;
  }

  Result<int> Run(const Globals& globals) override {
    if (std::ranges::count(std::array{!image_, !pool_, !build_, !branch_}, false) != 1) {
      return Fail(
          "give one of --image, --pool, --build and --branch; to copy a running sandbox, use fork");
    }
    Json fields = Json::object();
    if (!command_.empty()) fields["command"] = command_;
    for (const std::string& name : pull_secrets_)
      fields["imagePullSecrets"].push_back({{"name", name}});
    if (!image_ && !fields.empty()) {
      return Fail("a command and --pull-secret go with --image; any other source has its own");
    }
    if (image_) fields["source"]["image"] = *image_;
    if (pool_) fields["source"]["fromPool"]["name"] = *pool_;
    if (build_) fields["source"]["fromBuild"]["name"] = *build_;
    if (branch_) fields["source"]["fromBranch"]["name"] = BranchName(*branch_);
    return creator_.Create(globals, SandboxName(name_.value_or("")), fields,
                           std::bind_front(&Start::CheckSource, this));
  }

 private:
  Result<> CheckSource(const Cluster& cluster) const {
    if (image_) return {};
    const kube::Ref source =
        pool_    ? kube::Ref{kPools, cluster.ns, *pool_}
        : build_ ? kube::Ref{kBuilds, cluster.ns, *build_}
                 : kube::Ref{kBranches, cluster.ns, BranchName(branch_.value_or(""))};
    const char* kind = pool_ ? "pool" : build_ ? "build" : "Branch";
    const Result<Json> found = cluster.client.Get(source);
    if (found) return {};
    if (!kube::IsNotFound(found.error())) return found.error();
    return Fail("there is no ", kind, " \"", Printable(source.name), "\" in namespace ", cluster.ns,
                "; `kubectl get ", source.resource.plural, " -A` lists them all");
  }

  std::optional<std::string> name_;
  std::optional<std::string> image_;
  std::optional<std::string> pool_;
  std::optional<std::string> build_;
  std::optional<std::string> branch_;
  std::vector<std::string> pull_secrets_;
  std::vector<std::string> command_;
  SandboxCreator creator_;
};

}  // namespace

std::unique_ptr<Command> RunCommand() { return std::make_unique<Start>(); }

}  // namespace ramet::cli
