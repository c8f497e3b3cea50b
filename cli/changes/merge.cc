#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cli/changes/client.h"
#include "cli/changes/commands.h"
#include "cli/changes/merging.h"
#include "cli/changes/printer.h"
#include "cli/client/sandbox.h"
#include "cli/command/flags.h"
#include "cli/command/output.h"

namespace ramet::cli {
namespace {

constexpr const char* kMergeExamples = R"(  # Keep what two forks did in /app
  kubectl ramet merge try-0 try-2 --into agent -- /app

Files are merged three ways, from the fork point. Memory is never merged: the target's processes
run on, and see new files. It applies all changes or none, and first saves a Branch of the target.
The exit code is 1 for conflicts, which leave the target as it is, and 2 after an error.)";

std::string ConflictLine(const kube::Json& conflict) {
  static const std::map<std::string, const char*> kReasons{
      {"lines", "both changed the same lines"},
      {"contents", "both changed it, and it isn't text"},
      {"attributes", "both changed its mode, owner or attributes"},
      {"removed", "one removed it, and the other changed it"},
      {"type", "they have different kinds of file there"}};
  const auto reason = kReasons.find(kube::StringAt(conflict, {"kind"}));
  return Cat(kube::BoolAt(conflict, {"resolved"}) ? "RESOLVED\t" : "CONFLICT\t",
             ShownPath(conflict), "\twith ", Printable(kube::StringAt(conflict, {"source"})), ": ",
             reason == kReasons.end() ? "both changed it" : reason->second, "\n");
}

class MergeFilesCommand : public Command {
 public:
  Usage Describe() override {
    return {"merge",
            "Give a sandbox the changes that forks have made to files",
            kMergeExamples,
            {{"FORK", "", "Up to 16 relatives of the target, merged in order", &options_.sources},
             {"--into", "TARGET", "The sandbox to change", &target_},
             {"--ours", "", "In a conflict, keep what the target has", &ours_},
             {"--theirs", "", "In a conflict, take what the fork has", &theirs_},
             {"--markers", "", "Write both sides of conflicting lines, as git does", &markers_},
             {"--dry-run", "", "Show the plan, and change nothing", &options_.dry_run},
             {"--force", "", "Also replace files that are open for writing", &options_.force},
             {"--inherit-secrets", "", "Allow sides that hold secrets", &options_.inherit_secrets},
             TimeoutOption(timeout_)},
            &options_.paths,
            /*failure_code=*/2};
  }

  Result<int> Run(const Globals& globals) override {
    if (!target_) return Fail("--into must name the sandbox to change");
    if (std::ranges::count(std::array{ours_, theirs_, markers_}, true) > 1) {
      return Fail("give at most one of --ours, --theirs and --markers");
    }
    options_.target = SandboxName(*target_);
    options_.resolution = ours_ ? "ours" : theirs_ ? "theirs" : markers_ ? "markers" : "none";
    options_.deadline = TRY(ParseDeadline(timeout_));
    const Cluster cluster = TRY(globals.Connect());
    const kube::Json result = TRY(MergeSandboxes(cluster, options_));
    TRY(Write(STDOUT_FILENO, globals.output ? Render(result, *globals.output) : Listing(result)));
    PrintToStderr(Verdict(result, cluster.ns));
    return IsBlocked(result) ? 1 : 0;
  }

 private:
  std::string Listing(const kube::Json& result) const {
    std::string text;
    if (options_.dry_run || !IsBlocked(result)) {
      for (const kube::Json& change : result["changes"]) text += NameStatusLine(change) + "\n";
    }
    for (const kube::Json& conflict : result["conflicts"]) text += ConflictLine(conflict);
    return text;
  }

  std::string Verdict(const kube::Json& result, const std::string& ns) const {
    const std::string& target = options_.target;
    if (IsBlocked(result)) {
      return Cat(target, " was left as it was. Choose other paths after --, or --ours or --theirs",
                 markers_ ? "." : ", or for lines --markers.");
    }
    if (result["changes"].empty()) return "There is nothing to merge.";
    if (options_.dry_run) return Cat(target, " was left as it was, since this is a dry run.");
    return Cat(target, " has these files now",
               markers_ && !result["conflicts"].empty() ? ", with markers" : "",
               ". Memory was not merged: its processes keep what they had read.\n",
               "`kubectl ramet rollback ", target, " ", kube::StringAt(result, {"branch"}), " -n ",
               ns, "` undoes it.");
  }

  MergeOptions options_;
  std::optional<std::string> target_;
  std::optional<std::string> timeout_;
  bool ours_ = false;
  bool theirs_ = false;
  bool markers_ = false;
};

}  // namespace

std::unique_ptr<Command> MergeCommand() { return std::make_unique<MergeFilesCommand>(); }

}  // namespace ramet::cli
