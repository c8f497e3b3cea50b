#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cli/client/gateway_proxy.h"
#include "cli/command/flags.h"
#include "cli/command/output.h"
#include "cli/commands.h"
#include "cli/doctor/self_test.h"

namespace ramet::cli {
namespace {

using kube::Json;

constexpr const char* kSystemNamespace = "ramet-system";

struct CheckResult {
  std::string subject;
  // "ok", "problem", or "unknown" for what this user may not see.
  std::string result;
  std::string detail;
  // More for -o, of a self-test.
  Json fields = Json::object();
};

CheckResult ToCheckResult(std::string subject, const Result<std::string>& detail) {
  if (detail) return {std::move(subject), "ok", *detail};
  return {std::move(subject), kube::IsForbidden(detail.error()) ? "unknown" : "problem",
          Printable(detail.error().message, 2048)};
}

Result<std::string> CheckKinds(const Cluster& cluster) {
  for (const char* plural : {"sandboxes", "branches", "sandboxpools", "templatebuilds"}) {
    const std::string path = kube::PathOf({{"ramet.dev/v1", plural}, cluster.ns});
    const Result<std::string> listed = cluster.client.Send({.path = path + "?limit=1"});
    if (listed) continue;
    if (kube::IsNotFound(listed.error())) {
      return Fail("this cluster has no ", plural, "; install or upgrade Ramet's chart");
    }
    return Fail(listed.error().message);
  }
  return Cat("you can list them in namespace ", cluster.ns);
}

// The age is measured by this machine's clock, which may be off, so the margin is wide.
Result<> CheckRenewed(const Json& lease, const char* program) {
  const auto renewed = TRY(kube::ParseTime(kube::StringAt(lease, {"spec", "renewTime"})));
  const std::chrono::seconds duration(kube::IntegerAt(lease, {"spec", "leaseDurationSeconds"}));
  const auto age = kube::Time::clock::now() - renewed;
  if (age < 2 * duration) return {};
  return Fail(program, " was last heard from ", kube::FormatDuration(age), " ago; see its pod's ",
              "log in namespace ", kSystemNamespace);
}

Result<std::string> CheckOperator(const Cluster& cluster) {
  const Json lease = TRY(cluster.client.Get({kube::kLeases, kSystemNamespace, "ramet-operator"}));
  TRY(CheckRenewed(lease, "ramet-operator"));
  const std::string leader = kube::StringAt(lease, {"spec", "holderIdentity"});
  if (leader.empty()) return Fail("no replica leads");
  return leader + " leads";
}

Result<std::string> CheckGateway(const Cluster& cluster) {
  TRY(PingGateway(cluster.client));
  return std::string("it answers through the API server");
}

Result<std::string> CheckNode(const Json& lease) {
  const kube::HuskLease husk = TRY(kube::ParseHuskLease(lease));
  TRY(CheckRenewed(lease, "its husk"));
  if (!husk.problem.empty()) return Fail("it takes no sandboxes: ", husk.problem);
  if (!husk.warning.empty()) return Fail("it runs guests, but ", husk.warning);
  return Cat("it runs guests, with ", husk.cpus, " CPUs and ", FormatBytes(husk.memory_bytes));
}

struct Findings {
  std::vector<CheckResult> results;
  // Those on which a guest could be tried.
  std::vector<kube::HuskLease> nodes;
};

Findings CheckNodes(const Cluster& cluster, const std::optional<std::string>& only) {
  Findings found;
  const Result<std::string> listed = cluster.client.List(
      {kube::kLeases, kSystemNamespace, kube::kHuskLeaseLabels}, [&](const Json& lease) {
        const std::string node = kube::StringAt(lease, {"spec", "holderIdentity"});
        if (only && node != *only) return;
        found.results.push_back(ToCheckResult("node/" + Printable(node), CheckNode(lease)));
        const auto husk = kube::ParseHuskLease(lease);
        if (husk && husk->problem.empty() && CheckRenewed(lease, "")) found.nodes.push_back(*husk);
      });
  if (!listed) {
    found.results.push_back(ToCheckResult("nodes", listed));
    found.nodes = {{.node_name = only.value_or("")}};
  } else if (found.results.empty()) {
    found.results.push_back(ToCheckResult(
        "nodes", Fail(only ? Cat("none named ", *only) : "none",
                      " has a husk; check the chart's husk.nodeSelector and tolerations")));
  }
  return found;
}

CheckResult Summarize(const std::string& node, const TrialReport& report) {
  CheckResult result{node.empty() ? "self-test" : "self-test/" + Printable(node), "ok"};
  result.fields["passed"] = report.passed;
  if (report.fork != Clock::duration()) {
    using Seconds = std::chrono::duration<double>;
    result.fields["forkSeconds"] = Seconds(report.fork).count();
    result.fields["pauseSeconds"] = Seconds(report.pause).count();
    result.fields["firstCommandSeconds"] = Seconds(report.first_command).count();
  }
  if (const auto& failure = report.failure) {
    std::string cause = Printable(failure->cause, 2048);
    if (cause.ends_with('.')) cause.pop_back();
    result.result = "problem";
    result.detail = Cat(failure->step, " failed: ", cause, ". ", failure->fix);
    result.fields["failure"] = {{"step", failure->step}, {"cause", cause}, {"fix", failure->fix}};
  } else {
    result.detail = Cat("all ", report.passed.size(), " steps passed; a fork took ",
                        kube::FormatDuration(report.fork), ", paused its source for ",
                        kube::FormatDuration(report.pause), ", and ran a command from here after ",
                        kube::FormatDuration(report.first_command));
  }
  return result;
}

bool IsHealthy(const std::vector<CheckResult>& results) {
  return std::ranges::count(results, "problem", &CheckResult::result) == 0;
}

Result<> PrintResults(const std::vector<CheckResult>& results, const Globals& globals) {
  std::vector<std::vector<std::string>> rows = {{"CHECK", "RESULT", "DETAIL"}};
  Json checks;
  for (const auto& [subject, result, detail, fields] : results) {
    rows.push_back({subject, result, detail});
    checks.push_back({{"check", subject}, {"result", result}, {"detail", detail}});
    checks.back().update(fields);
  }
  return Write(STDOUT_FILENO,
               globals.output ? Render({{"checks", checks}}, *globals.output) : Table(rows));
}

class Doctor : public Command {
 public:
  Usage Describe() override {
    return {"doctor",
            "Check Ramet's installation, and each of its nodes",
            "  kubectl ramet doctor\n  kubectl ramet doctor --self-test --node node-7 -o json\n\n"
            "It exits with 1 if it finds a problem.",
            {{"--self-test", "", "Also start, fork and suspend a guest on each node", &self_test_},
             {"--node", "NAME", "Only this node", &node_},
             {"--timeout", "TIME", "For each step of a self-test (5m)", &timeout_}}};
  }

  Result<int> Run(const Globals& globals) override {
    const Clock::duration patience = TRY(ParseTimeout(timeout_));
    if (patience == Clock::duration()) return Fail("--timeout must be more than 0");
    const Cluster cluster = TRY(globals.Connect());
    TRY(cluster.client.Send({.path = "/version"}));
    std::vector<CheckResult> results = {ToCheckResult("kinds", CheckKinds(cluster)),
                                        ToCheckResult("operator", CheckOperator(cluster)),
                                        ToCheckResult("gateway", CheckGateway(cluster))};
    // Without those, no node could pass.
    const bool tries_guests = self_test_ && IsHealthy(results);
    const Findings found = CheckNodes(cluster, node_);
    std::ranges::copy(found.results, std::back_inserter(results));
    if (tries_guests) {
      const std::vector<TrialReport> reports = TRY(RunSelfTest(cluster, found.nodes, patience));
      for (size_t i = 0; i < reports.size(); ++i)
        results.push_back(Summarize(found.nodes[i].node_name, reports[i]));
    }
    TRY(PrintResults(results, globals));
    return IsHealthy(results) ? 0 : 1;
  }

 private:
  bool self_test_ = false;
  std::optional<std::string> node_;
  std::optional<std::string> timeout_ = "5m";
};

}  // namespace

std::unique_ptr<Command> DoctorCommand() { return std::make_unique<Doctor>(); }

}  // namespace ramet::cli
