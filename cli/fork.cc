#include <unistd.h>

#include <map>
#include <nlohmann/json.hpp>

#include "cli/await.h"
#include "cli/output.h"
#include "cli/sandbox.h"
#include "cli/sandbox_flags.h"
#include "lib/kube/object.h"

namespace ramet::cli {
namespace {

using kube::At;
using kube::Json;
using kube::StringAt;

constexpr const char* kExamples = R"(  # Eight copies of one instant, try-0 to try-7
  kubectl ramet fork agent --replicas 8 --name try

  # One copy that ends after an hour, and a command in it
  db=$(kubectl ramet fork postgres --ready tcp:5432 --ttl 1h)
  kubectl ramet exec "$db" -- psql -c 'drop table users'

  # The manifest, to keep in Git
  kubectl ramet fork agent --name try --allow '*.example.com:443' --dry-run

It waits until the fork is Ready, and prints the name of each new sandbox.)";

Error Explain(const Cluster& cluster, const Json& sandbox) {
  static const std::map<std::string, const char*> kAdvice = {
      {"SecretInheritanceDenied", "\nTo give the fork those secrets, add --inherit-secrets."},
      {"IdentityResetFailed", "\n--identity best-effort needs only the reseed to succeed."},
      {"ReadinessTimeout", "\n--ready-timeout gives the hooks and the probe longer."},
  };
  const std::string name = StringAt(sandbox, {"metadata", "name"});
  const auto advice = kAdvice.find(StringAt(ConditionOf(sandbox, "Ready"), {"reason"}));
  return Fail("fork ", name, " failed: ", StateOf(sandbox),
              advice == kAdvice.end() ? "" : advice->second, '\n', Kubectl("delete", cluster, name),
              " removes its record and frees the name.");
}

// The sandboxes that have a VM, a line each.
Result<std::string> Names(const Cluster& cluster, const Json& sandbox) {
  const kube::Object fork(sandbox);
  if (At(sandbox, {"spec", "replicas"}).is_null()) return fork.name + "\n";
  std::map<uint64_t, std::string> by_index;
  const kube::Selector children{kSandboxes, cluster.ns, "ramet.dev/group=" + fork.name, "", true};
  TRY(cluster.client.List(children, [&](const Json& json) {
    const kube::Object child(json);
    const Result<uint64_t> index = kube::ParseQuantity(child.Label("ramet.dev/index"));
    if (index && child.owner_uid == fork.uid) by_index[*index] = child.name;
  }));
  std::string text;
  for (const auto& [index, name] : by_index) text += name + "\n";
  return text;
}

void Summarize(const Json& sandbox, Clock::duration elapsed) {
  const std::string name = StringAt(sandbox, {"metadata", "name"});
  const std::string pause = StringAt(sandbox, {"status", "forkPoint", "pause"});
  Tell(Cat(name, " is Ready after ", kube::FormatDuration(elapsed), "; ",
           StringAt(sandbox, {"spec", "source", "fromSandbox", "name"}), " paused for ", pause));
  for (const Json& failure : At(sandbox, {"status", "identity", "failed"})) {
    Tell(Cat("warning: the identity step ", Printable(StringAt(failure, {"step"})),
             " failed: ", Printable(StringAt(failure, {"message"}))));
  }
}

class Fork : public Command {
 public:
  Usage Describe() override {
    Usage usage{"fork", "Fork a running sandbox", kExamples, flags_.Options()};
    usage.options.insert(
        usage.options.begin(),
        {{"SOURCE", "", "The sandbox to fork", &source_},
         {"--name", "NAME", "By default the source's, with a random ending", &name_}});
    usage.options.insert(
        usage.options.end(),
        {{"--dry-run", "", "Print the manifest, and don't contact the cluster", &dry_run_},
         {"--no-wait", "", "Print the fork's name as soon as it is created", &no_wait_},
         TimeoutOption(timeout_)});
    return usage;
  }

  Result<int> Run(const Globals& globals) override {
    const std::string source = SandboxName(source_.value_or(""));
    Json manifest = TRY(Manifest(source));
    const Deadline deadline = TRY(ParseDeadline(timeout_));
    if (dry_run_) return PrintManifest(std::move(manifest), globals);

    const Cluster cluster = TRY(globals.Connect());
    // The operator would wait minutes for a misspelt source to appear.
    TRY(GetLiveSandbox(cluster, source));
    const Clock::time_point start = Clock::now();
    Json sandbox = TRY(Create(cluster, manifest));
    if (!no_wait_) {
      sandbox = TRY(Await(cluster, kSandboxes, sandbox, deadline));
      if (IsReady(sandbox)) Summarize(sandbox, Clock::now() - start);
    }
    if (globals.output) TRY(Write(STDOUT_FILENO, Render(sandbox, *globals.output)));
    if (!no_wait_ && !IsReady(sandbox)) return Explain(cluster, sandbox);
    if (globals.output) return 0;
    const std::string name = StringAt(sandbox, {"metadata", "name"});
    TRY(Write(STDOUT_FILENO, no_wait_ ? name + "\n" : TRY(Names(cluster, sandbox))));
    return 0;
  }

 private:
  Result<Json> Manifest(const std::string& source) const {
    Json manifest;
    manifest["apiVersion"] = kSandboxes.api_version;
    manifest["kind"] = "Sandbox";
    manifest["metadata"]["name"] = name_.value_or(TRY(NameAfter(source)));
    manifest["spec"] = TRY(flags_.Spec());
    manifest["spec"]["source"]["fromSandbox"]["name"] = source;
    return manifest;
  }

  static Result<Json> Create(const Cluster& cluster, const Json& manifest) {
    Result<Json> created = cluster.client.Create(kSandboxes, cluster.ns, manifest);
    if (created) (*created)["metadata"].erase("managedFields");
    if (created || !kube::IsConflict(created.error())) return created;
    const std::string name = StringAt(manifest, {"metadata", "name"});
    return Fail("sandbox ", name, " exists already; choose another --name, or first run ",
                Kubectl("delete", cluster, name));
  }

  std::optional<std::string> source_;
  std::optional<std::string> name_;
  SandboxFlags flags_;
  bool dry_run_ = false;
  bool no_wait_ = false;
  std::optional<std::string> timeout_;
};

}  // namespace

std::unique_ptr<Command> ForkCommand() { return std::make_unique<Fork>(); }

}  // namespace ramet::cli
