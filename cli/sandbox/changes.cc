// suspend, resume, rollback and restart.
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cli/client/branch.h"
#include "cli/client/gateway_client.h"
#include "cli/client/sandbox.h"
#include "cli/command/await.h"
#include "cli/command/flags.h"
#include "cli/command/output.h"
#include "cli/sandbox/commands.h"
#include "lib/base/random.h"

namespace ramet::cli {
namespace {

using kube::Json;
using kube::StringAt;

bool IsReadyInPhase(const Json& sandbox, std::string_view phase) {
  return StringAt(sandbox, {"status", "phase"}) == phase && IsReady(sandbox);
}

Result<int> ReportChange(const Globals& globals, const Json& sandbox, const std::string& what) {
  TRY(PrintIfRequested(sandbox, globals));
  PrintToStderr(Cat(StringAt(sandbox, {"metadata", "name"}), " ", what));
  return 0;
}

class SetSuspend : public Command {
 public:
  explicit SetSuspend(bool suspend) : suspend_(suspend) {}

  Usage Describe() override {
    std::vector<Option> options = {{"NAME", "", "A sandbox or a group", &name_},
                                   TimeoutOption(timeout_)};
    if (!suspend_) {
      return {"resume", "Bring a suspended sandbox back", "  kubectl ramet resume agent", options};
    }
    return {"suspend", "Save a sandbox to disk, and free its memory",
            "  kubectl ramet suspend agent", options};
  }

  Result<int> Run(const Globals& globals) override {
    const Deadline deadline = TRY(ParseDeadline(timeout_));
    const Cluster cluster = TRY(globals.Connect());
    const std::string name = SandboxName(name_.value_or(""));
    Json sandbox = TRY(GetSandbox(cluster, name));
    if (HasEnded(sandbox)) return Fail("sandbox ", name, " has ended: ", DescribeState(sandbox));
    const Json patch{{"spec", {{"suspend", suspend_ ? Json(true) : Json()}}}};
    sandbox = TRY(cluster.client.Patch({kSandboxes, cluster.ns, name}, patch));
    sandbox = TRY(Await(cluster, kSandboxes, sandbox, deadline));
    if (!suspend_ && IsReadyInPhase(sandbox, "Suspended")) {
      // It was suspended for being idle. Clearing spec.suspend doesn't wake it, but a request does.
      TRY(TRY(GatewayClient::Open(cluster, name)).Wake());
      sandbox = TRY(Await(cluster, kSandboxes, sandbox, deadline, [](const Json& now) {
        return IsSettled(now) && !IsReadyInPhase(now, "Suspended");
      }));
    }
    if (!IsReadyInPhase(sandbox, suspend_ ? "Suspended" : "Running"))
      return Fail(name, ": ", DescribeState(sandbox));
    return ReportChange(globals, sandbox, suspend_ ? "is suspended" : "is running");
  }

 private:
  const bool suspend_;
  std::optional<std::string> name_;
  std::optional<std::string> timeout_;
};

class Rollback : public Command {
 public:
  Usage Describe() override {
    return {"rollback",
            "Return a sandbox to a Branch, keeping its name and token",
            "  kubectl ramet branch create agent --name good\n"
            "  kubectl ramet rollback agent good\n\n"
            "All that the sandbox has done since is lost. After a failure it runs on as it was.",
            {{"NAME", "", "The sandbox", &name_},
             {"BRANCH", "", "A Branch with the same volumes, and no larger", &branch_},
             TimeoutOption(timeout_)}};
  }

  Result<int> Run(const Globals& globals) override {
    const Deadline deadline = TRY(ParseDeadline(timeout_));
    const Cluster cluster = TRY(globals.Connect());
    const std::string name = SandboxName(name_.value_or(""));
    const std::string branch = BranchName(branch_.value_or(""));
    TRY(GetLiveSandbox(cluster, name));
    TRY(GetCompleteBranch(cluster, branch));

    const std::string request = Cat(branch, "/", Hex(TRY(RandomBytes(8))));
    const Json::json_pointer annotation("/metadata/annotations/ramet.dev~1rollback");
    Json patch;
    patch[annotation] = request;
    const auto answered = [&](const Json& now) {
      return StringAt(now, {"status", "rollback", "request"}) == request;
    };
    Json sandbox = TRY(cluster.client.Patch({kSandboxes, cluster.ns, name}, patch));
    sandbox = TRY(Await(cluster, kSandboxes, sandbox, deadline, [&](const Json& now) {
      return answered(now) || HasEnded(now) || now.value(annotation, "") != request;
    }));
    if (HasEnded(sandbox)) return Fail("sandbox ", name, " has ended: ", DescribeState(sandbox));
    if (!answered(sandbox)) return Fail("another rollback of ", name, " took this one's place");
    if (const Json& why = kube::At(sandbox, {"status", "rollback", "failure"}); !why.is_null()) {
      return Fail(name, " was left as it was: ", DescribeCause(why));
    }
    return ReportChange(globals, sandbox, "is back at " + branch);
  }

 private:
  std::optional<std::string> name_;
  std::optional<std::string> branch_;
  std::optional<std::string> timeout_;
};

class Restart : public Command {
 public:
  Usage Describe() override {
    return {"restart",
            "Boot a sandbox again from its own disk",
            "  kubectl ramet restart agent\n\n"
            "Its processes get 10 s to end, and its memory is lost. It works for one that has "
            "failed, too.",
            {{"NAME", "", "The sandbox", &name_}, TimeoutOption(timeout_)}};
  }

  Result<int> Run(const Globals& globals) override {
    const Deadline deadline = TRY(ParseDeadline(timeout_));
    const Cluster cluster = TRY(globals.Connect());
    const std::string name = SandboxName(name_.value_or(""));
    if (kube::BoolAt(TRY(GetSandboxWithDisk(cluster, name)), {"spec", "suspend"}))
      return Fail("sandbox ", name, " is suspended; resume it first");

    const std::string request = Hex(TRY(RandomBytes(8)));
    const Json::json_pointer annotation("/metadata/annotations/ramet.dev~1restart");
    Json patch;
    patch[annotation] = request;
    Json sandbox = TRY(cluster.client.Patch({kSandboxes, cluster.ns, name}, patch));
    sandbox = TRY(Await(cluster, kSandboxes, sandbox, deadline, [&](const Json& now) {
      return now.value(annotation, "") != request ||
             (StringAt(now, {"status", "reboot", "request"}) == request && IsSettled(now));
    }));
    if (sandbox.value(annotation, "") != request)
      return Fail("another restart of ", name, " took this one's place");
    if (const Json& why = kube::At(sandbox, {"status", "reboot", "failure"}); !why.is_null())
      return Fail(name, " was left as it was: ", DescribeCause(why));
    if (!IsReady(sandbox)) return Fail(name, ": ", DescribeState(sandbox));
    return ReportChange(globals, sandbox, "has restarted");
  }

 private:
  std::optional<std::string> name_;
  std::optional<std::string> timeout_;
};

}  // namespace

std::unique_ptr<Command> SuspendCommand() { return std::make_unique<SetSuspend>(true); }
std::unique_ptr<Command> ResumeCommand() { return std::make_unique<SetSuspend>(false); }
std::unique_ptr<Command> RollbackCommand() { return std::make_unique<Rollback>(); }
std::unique_ptr<Command> RestartCommand() { return std::make_unique<Restart>(); }

}  // namespace ramet::cli
