#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cli/client/gateway_proxy.h"
#include "cli/command/output.h"
#include "cli/commands.h"
#include "lib/kube/husk_lease.h"

namespace ramet::cli {
namespace {

using kube::Json;

constexpr const char* kSystemNamespace = "ramet-system";

struct CheckResult {
  std::string subject;
  // "ok", "problem", or "unknown" for what this user may not see.
  std::string result;
  std::string detail;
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

std::vector<CheckResult> RunChecks(const Cluster& cluster) {
  std::vector<CheckResult> results = {ToCheckResult("kinds", CheckKinds(cluster)),
                                      ToCheckResult("operator", CheckOperator(cluster)),
                                      ToCheckResult("gateway", CheckGateway(cluster))};
  const size_t before = results.size();
  const Result<std::string> listed = cluster.client.List(
      {kube::kLeases, kSystemNamespace, kube::kHuskLeaseLabels}, [&](const Json& lease) {
        const std::string node = kube::StringAt(lease, {"spec", "holderIdentity"});
        results.push_back(ToCheckResult("node/" + Printable(node), CheckNode(lease)));
      });
  if (!listed) {
    results.push_back(ToCheckResult("nodes", listed));
  } else if (results.size() == before) {
    results.push_back(ToCheckResult(
        "nodes", Fail("none has a husk; check the chart's husk.nodeSelector and tolerations")));
  }
  return results;
}

class Doctor : public Command {
 public:
  Usage Describe() override {
    return {"doctor", "Check Ramet's installation, and each of its nodes",
            "  kubectl ramet doctor\n\nIt exits with 1 if it finds a problem."};
  }

  Result<int> Run(const Globals& globals) override {
    const Cluster cluster = TRY(globals.Connect());
    TRY(cluster.client.Send({.path = "/version"}));
    std::vector<std::vector<std::string>> rows = {{"CHECK", "RESULT", "DETAIL"}};
    Json checks;
    bool healthy = true;
    for (const auto& [subject, result, detail] : RunChecks(cluster)) {
      rows.push_back({subject, result, detail});
      checks.push_back({{"check", subject}, {"result", result}, {"detail", detail}});
      healthy &= result != "problem";
    }
    TRY(Write(STDOUT_FILENO,
              globals.output ? Render({{"checks", checks}}, *globals.output) : Table(rows)));
    return healthy ? 0 : 1;
  }
};

}  // namespace

std::unique_ptr<Command> DoctorCommand() { return std::make_unique<Doctor>(); }

}  // namespace ramet::cli
