#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cli/build/commands.h"
#include "cli/build/context.h"
#include "cli/build/translate.h"
#include "cli/client/gateway_proxy.h"
#include "cli/client/sandbox.h"
#include "cli/command/await.h"
#include "cli/command/flags.h"
#include "cli/command/output.h"
#include "cli/sandbox/sandbox_flags.h"
#include "lib/base/file.h"
#include "lib/base/random.h"
#include "lib/http/connect.h"

namespace ramet::cli {
namespace {

using kube::IntegerAt;
using kube::Json;
using kube::StringAt;

constexpr const char* kBuildExamples = R"(  # From ./Dockerfile, and then a sandbox from the result
  kubectl ramet build web --allow-internet
  kubectl ramet run --build web

  # Saved once its server answers
  kubectl ramet build api services/api --ready 'curl -f localhost:8000'

It shows each step's output, and prints the build's name when that is Ready. Steps that the
namespace has taken before come from its cache.)";

bool IsObserved(const Json& build) {
  return IntegerAt(build, {"status", "observedGeneration"}) ==
         IntegerAt(build, {"metadata", "generation"});
}

Result<> SendUploads(const Cluster& cluster, const Json& build, const BuildContext& context) {
  const std::string token = TRY(ReadToken(cluster, build));
  const TemporaryDirectory scratch =
      TRY(TemporaryDirectory::Create(std::filesystem::temp_directory_path()));
  for (const auto& [name, source] : context.uploads()) {
    kube::Request request{
        .path = Cat("/uploads/", name, "?build=", StringAt(build, {"metadata", "uid"})),
        .headers = {{"Content-Type", "application/gzip"}, {http::kTokenHeader, token}},
        .patience = std::chrono::minutes(10)};
    if (kube::BoolAt(TRY(kube::ParseJson(TRY(SendToGateway(cluster.client, request)))),
                     {"present"}))
      continue;
    request.body_file = scratch.path() + "/upload";
    TRY(context.Pack(name, request.body_file));
    PrintToStderr(Cat("Uploading ", Printable(source)));
    TRY(SendToGateway(cluster.client, std::move(request)).In("upload ", Printable(source)));
  }
  return {};
}

// Prints the entries from number `next` on. The operator has made them safe for a terminal.
void ShowLog(const Json& build, int64_t& next) {
  int64_t number = IntegerAt(build, {"status", "logOffset"});
  if (number > next) PrintToStderr("[some output is no longer kept]");
  for (const Json& entry : kube::At(build, {"status", "log"})) {
    if (number++ >= next) (void)Write(STDERR_FILENO, StringAt(entry, {"text"}) + "\n");
  }
  next = std::max(next, number);
}

class Build : public Command {
 public:
  Usage Describe() override {
    Usage usage{
        "build",
        "Build a template from a Dockerfile",
        kBuildExamples,
        {{"NAME", "", "The TemplateBuild to make or change", &name_},
         {"CONTEXT", "", "The directory that COPY reads; by default this one", &context_, false},
         {"-f,--file", "FILE", "By default CONTEXT/Dockerfile", &file_},
         {"--build-arg", "NAME=VALUE", "A value for an ARG; repeatable", &arguments_},
         {"--no-cache", "", "Take every step afresh", &no_cache_},
         {"--ready", "COMMAND", "Run it until it succeeds, in place of HEALTHCHECK", &ready_},
         {"--pull-secret", "NAME", "A Secret for the image's registry; repeatable", &secrets_},
         DryRunOption(dry_run_),
         {"--timeout", "TIME", "Stop waiting after this long; by default never", &timeout_}}};
    for (const Option& option : machine_.Options()) {
      const std::string_view name = option.names;
      if (name == "--cpu" || name == "--memory" || name == "--disk" || name == "--deny" ||
          name.starts_with("--allow")) {
        usage.options.push_back(option);
      }
    }
    return usage;
  }

  Result<int> Run(const Globals& globals) override {
    const Deadline deadline = TRY(ParseDeadline(timeout_));
    const std::string name = name_.value_or("");
    BuildContext context = TRY(BuildContext::Open(context_.value_or(".")));
    Json manifest{{"apiVersion", kBuilds.api_version}, {"kind", "TemplateBuild"}};
    manifest["metadata"]["name"] = name;
    manifest["spec"] = TRY(Spec(context));
    if (dry_run_) return PrintManifest(std::move(manifest), globals);

    // So that one that has failed, or is to skip the cache, runs again.
    manifest["spec"]["attempt"] = Hex(TRY(RandomBytes(8)));
    const Cluster cluster = TRY(globals.Connect());
    Json build = TRY(cluster.client.Apply({kBuilds, cluster.ns, name}, manifest));
    const int64_t generation = IntegerAt(build, {"metadata", "generation"});
    build = TRY(Await(cluster, kBuilds, build, deadline, IsObserved));
    if (!IsReady(build)) TRY(SendUploads(cluster, build, context));
    int64_t shown = 0;
    const auto follow = [&](const Json& now) {
      ShowLog(now, shown);
      return IsSettled(now);
    };
    build = TRY(Await(cluster, kBuilds, build, deadline, follow, /*silent=*/true));
    if (kube::At(build, {"spec", "attempt"}) != manifest["spec"]["attempt"] &&
        IntegerAt(build, {"metadata", "generation"}) != generation) {
      return Fail("somebody else has changed TemplateBuild ", name, " meanwhile");
    }
    TRY(PrintIfRequested(build, globals));
    // Its output has been shown already.
    if (const std::string failure = StringAt(build, {"status", "failure"}); !failure.empty())
      return Fail(failure.substr(0, failure.find(". Its output ends:")));
    if (!IsReady(build)) return Fail("TemplateBuild ", name, ": ", DescribeState(build));
    if (!globals.output) TRY(Write(STDOUT_FILENO, name + "\n"));
    return 0;
  }

 private:
  Result<Json> Spec(BuildContext& context) const {
    dockerfile::Variables arguments;
    for (const std::string& text : arguments_) {
      const auto [name, value] = TRY(SplitAssignment("--build-arg", text));
      arguments[name] = value;
    }
    const std::string file = file_.value_or(context_.value_or(".") + "/Dockerfile");
    const std::string text = TRY(ReadFile(file));
    if (!kube::IsUtf8(text)) return Fail(file, " is not UTF-8");
    Json spec =
        TRY(TranslateDockerfile(text, arguments, std::bind_front(&BuildContext::Add, &context))
                .In(file));
    spec.update(TRY(machine_.Spec()));
    if (no_cache_) spec["noCache"] = true;
    if (ready_) spec["readyCommand"] = TRY(SplitWords(*ready_).In("--ready"));
    for (const std::string& name : secrets_) spec["imagePullSecrets"].push_back({{"name", name}});
    return spec;
  }

  std::optional<std::string> name_;
  std::optional<std::string> context_;
  std::optional<std::string> file_;
  std::vector<std::string> arguments_;
  bool no_cache_ = false;
  std::optional<std::string> ready_;
  std::vector<std::string> secrets_;
  // Only its size and its rules.
  SandboxFlags machine_;
  bool dry_run_ = false;
  std::optional<std::string> timeout_;
};

}  // namespace

std::unique_ptr<Command> BuildCommand() { return std::make_unique<Build>(); }

}  // namespace ramet::cli
