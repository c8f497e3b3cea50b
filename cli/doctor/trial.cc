#include "cli/doctor/trial.h"

#include <nlohmann/json.hpp>

#include "cli/client/gateway_client.h"
#include "cli/client/sandbox.h"
#include "cli/command/await.h"
#include "lib/base/host_port.h"

namespace ramet::cli {
namespace {

using kube::Json;
using kube::StringAt;

// Every guest has it, even one whose image has no files.
constexpr const char* kBusyBox = "/run/ramet/.tools/busybox";
constexpr const char* kGuestPort = "8080";
constexpr const char* kInMemory = "/run/noise";
constexpr const char* kOnDisk = "/noise";
constexpr size_t kMaxOutputBytes = 4096;
// The API server's times are in whole seconds.
constexpr std::chrono::seconds kClockTolerance{5};

constexpr const char* kWriteNoise =
    R"(dd if=/dev/urandom of="$1" bs=1M count=2 conv=notrunc 2>/dev/null; sync; md5sum <"$1")";
constexpr const char* kReadNoise = R"(echo 3 >/proc/sys/vm/drop_caches; md5sum <"$1")";
constexpr const char* kDraw = "head -c 16 /dev/urandom | md5sum";
constexpr const char* kConnect =
    R"(if nc -w 3 "$1" "$2" </dev/null >/dev/null 2>&1; then echo open; fi)";

constexpr const char* kSeeTheLog = "Read the log of this node's ramet-husk pod, in ramet-system";
constexpr const char* kKeepAway =
    "Cordon this node, since guests there can't be trusted with work, and report it with the "
    "node's processor and kernel";

Clock::duration DurationAt(const Json& sandbox, kube::JsonPath path) {
  const auto span = kube::ParseDuration(StringAt(sandbox, path));
  return span ? *span : Clock::duration();
}

std::string ReasonOf(const Json& sandbox) {
  return StringAt(ConditionOf(sandbox, "Ready"), {"reason"});
}

// What a sandbox would wait out, a self-test reports at once.
const char* FixFor(const Json& sandbox) {
  static const std::map<std::string, const char*> kFixes = {
      {"NoCapacity", "Uncordon the node, or free its memory or its disk"},
      {"DiskFull", "Free the disk that holds the chart's husk.stateDirectory"},
      {"QuotaExceeded", "Use -n with a namespace that has room for two more sandboxes"},
      {"Forbidden", "Use -n with a namespace in which the operator may create Secrets"}};
  const auto found = kFixes.find(ReasonOf(sandbox));
  return found == kFixes.end() ? nullptr : found->second;
}

class Trial {
 public:
  Trial(const Cluster& cluster, const TrialPlan& plan) : cluster_(cluster), plan_(plan) {}

  TrialReport Run() {
    struct Step {
      const char* name;
      Result<> (Trial::*run)();
      // For a failure that is not a Sandbox's or the gateway's.
      const char* fix;
    };
    static constexpr std::array<Step, 8> kSteps = {
        {{"start", &Trial::Start, kSeeTheLog},
         {"fork", &Trial::Fork, kSeeTheLog},
         {"randomness", &Trial::CheckRandomness, kKeepAway},
         {"memory", &Trial::CheckMemory, kKeepAway},
         {"disk", &Trial::CheckDisk, kKeepAway},
         {"clock", &Trial::CheckClock, "Set the node's clock, and keep it set with NTP"},
         {"default deny", &Trial::CheckDefaultDeny,
          "Something else has changed its guests' nftables rules. Stop that, and drain and reboot "
          "the node"},
         {"suspend and resume", &Trial::SuspendAndResume, kKeepAway}}};
    for (const Step& step : kSteps) {
      fix_ = step.fix;
      if (const Result<> done = (this->*step.run)(); !done) {
        report_.failure = {step.name, done.error().message, fix_};
        break;
      }
      report_.passed.emplace_back(step.name);
    }
    return report_;
  }

 private:
  Result<> Start() {
    Json spec{{"source", {{"image", "scratch"}}},
              {"command", {kBusyBox, "httpd", "-f", "-p", kGuestPort}},
              {"resources", {{"memory", "128Mi"}, {"disk", "256Mi"}}}};
    if (!plan_.host_name.empty()) spec["nodeSelector"]["kubernetes.io/hostname"] = plan_.host_name;
    source_ = TRY(Create(plan_.name, spec));
    for (const char* path : {kInMemory, kOnDisk})
      sums_[path] = TRY(Shell(source_, kWriteNoise, {path}));
    return {};
  }

  Result<> Fork() {
    Json spec;
    spec["source"]["fromSandbox"]["name"] = plan_.name;
    const Clock::time_point asked = Clock::now();
    child_ = TRY(Create(plan_.name + "-fork", spec));
    drawn_ = TRY(Shell(child_, kDraw));
    report_.first_command = Clock::now() - asked;
    report_.pause = DurationAt(child_, {"status", "forkPoint", "pause"});
    report_.fork = DurationAt(child_, {"status", "timings", "capture"}) +
                   DurationAt(child_, {"status", "timings", "total"});
    return {};
  }

  // Each draw is the first since the instant that they share.
  Result<> CheckRandomness() {
    if (TRY(Shell(source_, kDraw)) == drawn_) return Fail("the fork drew its source's numbers");
    return {};
  }

  Result<> CheckMemory() { return CheckCopyOnWrite(kInMemory); }
  Result<> CheckDisk() { return CheckCopyOnWrite(kOnDisk); }

  Result<> CheckCopyOnWrite(const char* path) {
    const std::string original = sums_[path];
    if (TRY(Shell(child_, kReadNoise, {path})) != original)
      return Fail("the fork's ", path, " is not what its source wrote");
    sums_[path] = TRY(Shell(child_, kWriteNoise, {path}));
    if (TRY(Shell(source_, kReadNoise, {path})) != original)
      return Fail("the fork's write to ", path, " changed its source's");
    return {};
  }

  // Against the API server's, since this machine's may be off.
  Result<> CheckClock() {
    const Clock::time_point before = Clock::now();
    const std::string text = TRY(Shell(child_, "date +%s"));
    const std::optional<uint32_t> seconds = ParseDecimal(Trim(text));
    if (!seconds) return Fail("the guest gave the time as ", Printable(text));
    const auto age = kube::Time(std::chrono::seconds(*seconds)) - kube::Object(child_).created;
    const auto ahead = age - (Clock::now() - creating_.first);
    const auto behind = (before - creating_.second) - age;
    if (std::max(ahead, behind) <= kClockTolerance) return {};
    return Fail("the guest's clock is ", kube::FormatDuration(std::max(ahead, behind)),
                ahead > behind ? " ahead of" : " behind", " the API server's");
  }

  Result<> CheckDefaultDeny() {
    if (TRY(Shell(source_, kConnect, {"127.0.0.1", kGuestPort})).empty()) {
      fix_ = kSeeTheLog;
      return Fail("the guest can't reach its own port, so nothing would show a leak");
    }
    const std::string neighbour = StringAt(source_, {"status", "address"});
    if (!TRY(Shell(child_, kConnect, {neighbour, kGuestPort})).empty())
      return Fail("a guest with no rules reached another guest, at ", neighbour);
    const Result<HostPort> husk = HostPort::Parse(plan_.husk_address);
    if (husk && !TRY(Shell(child_, kConnect, {husk->host, Cat(husk->port)})).empty())
      return Fail("a guest with no rules reached its node, at ", husk->Format());
    return {};
  }

  Result<> SuspendAndResume() {
    for (const bool suspend : {true, false}) {
      const kube::Ref ref{kSandboxes, cluster_.ns, kube::Object(child_).name};
      child_ = TRY(Settle(cluster_.client.Patch(ref, {{"spec", {{"suspend", suspend}}}})));
    }
    for (const auto& [path, sum] : sums_) {
      if (TRY(Shell(child_, kReadNoise, {path})) != sum)
        return Fail("the guest's ", path, " changed while it was suspended");
    }
    return CheckClock();
  }

  Result<Json> Create(const std::string& name, const Json& spec) {
    creating_.first = Clock::now();
    Result<Json> created = plan_.create({{"apiVersion", kSandboxes.api_version},
                                         {"kind", "Sandbox"},
                                         {"metadata", {{"name", name}}},
                                         {"spec", spec}});
    creating_.second = Clock::now();
    return Settle(std::move(created));
  }

  // Waits until the Sandbox that has just been written is Ready.
  Result<Json> Settle(Result<Json> written) {
    const char* own_fix = std::exchange(fix_, "Use -n with a namespace that you may edit");
    TRY(written);
    fix_ = kSeeTheLog;
    const Deadline deadline = After(plan_.patience);
    const auto done = [&](const Json& now) {
      return IsSettled(now) || FixFor(now) != nullptr || Clock::now() >= deadline;
    };
    Json sandbox = TRY(Await(cluster_, kSandboxes, *written, deadline, done, /*silent=*/true));
    if (IsSettled(sandbox) && IsReady(sandbox)) {
      fix_ = own_fix;
      return sandbox;
    }
    if (const char* fix = FixFor(sandbox)) fix_ = fix;
    return Fail(DescribeState(sandbox));
  }

  // The script's output. Its exit status must be zero.
  Result<std::string> Shell(const Json& sandbox, const char* script,
                            const std::vector<std::string>& arguments = {}) {
    const char* own_fix = std::exchange(fix_, kSeeTheLog);
    const auto seconds = std::chrono::ceil<std::chrono::seconds>(plan_.patience).count();
    ProcessSpec spec{{kBusyBox, "timeout", Cat(seconds), kBusyBox, "sh", "-ec", script, "sh"}};
    std::ranges::copy(arguments, std::back_inserter(spec.argv));
    std::string output;
    const auto collect = [&](int /*fd*/, std::string_view bytes) -> Result<> {
      if (output.size() < kMaxOutputBytes) output += bytes;
      return {};
    };
    const GatewayClient gateway = TRY(GatewayClient::Of(cluster_, sandbox));
    const int status = TRY(
        gateway.Run(spec, {.on_start = [](int64_t) { return Result<>(); }, .on_output = collect}));
    if (status != 0) return Fail("a command exited with ", status, ": ", Printable(output));
    fix_ = own_fix;
    return output;
  }

  const Cluster& cluster_;
  const TrialPlan& plan_;
  TrialReport report_;
  // What to advise if the step that is under way fails now.
  const char* fix_ = nullptr;
  Json source_;
  Json child_;
  // The latest Sandbox was created between these two.
  std::pair<Clock::time_point, Clock::time_point> creating_;
  // Of the child's files, by path.
  std::map<std::string, std::string> sums_;
  std::string drawn_;
};

}  // namespace

TrialReport RunTrial(const Cluster& cluster, const TrialPlan& plan) {
  return Trial(cluster, plan).Run();
}

}  // namespace ramet::cli
