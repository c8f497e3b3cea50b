#include "cli/doctor/self_test.h"

#include <csignal>
#include <nlohmann/json.hpp>

#include "cli/client/sandbox.h"
#include "cli/command/output.h"
#include "cli/guest/exec_session.h"
#include "lib/base/retry.h"
#include "lib/base/thread.h"

namespace ramet::cli {
namespace {

using kube::Json;
using namespace std::chrono_literals;

constexpr const char* kSelfTestLabel = "ramet.dev/self-test";
// How many of a trial's waits could each take all of its patience.
constexpr int kLongWaits = 4;

// The Sandboxes of one self-test. Thread-safe.
class Fixtures {
 public:
  Fixtures(Cluster cluster, std::string name, Clock::duration patience)
      : cluster_(std::move(cluster)), name_(std::move(name)), patience_(patience) {}

  const std::string& name() const { return name_; }

  Result<Json> Create(Json manifest) {
    manifest["metadata"]["labels"][kSelfTestLabel] = name_;
    // For when this program is killed, or loses the cluster.
    manifest["metadata"]["annotations"]["ramet.dev/delete-after"] =
        Cat(std::chrono::ceil<std::chrono::seconds>(kLongWaits * patience_).count(), "s");
    const std::scoped_lock lock(mutex_);
    if (ended_) return Fail("the self-test has been interrupted");
    return cluster_.client.Create(kSandboxes, cluster_.ns, std::move(manifest));
  }

  // Returns once those whose names begin so are gone.
  Result<> Delete(const std::string& prefix) const {
    const kube::Selector own{kSandboxes, cluster_.ns, Cat(kSelfTestLabel, "=", name_), "", true};
    const auto attempt = [&]() -> Result<> {
      std::vector<std::string> left;
      TRY(cluster_.client.List(own, [&](const Json& json) {
        if (const kube::Object each(json); each.name.starts_with(prefix)) left.push_back(each.name);
      }));
      for (const std::string& name : left)
        TRY(cluster_.client.Remove({kSandboxes, cluster_.ns, name}));
      return left.empty() ? Result<>() : Fail("sandbox ", left.front(), " has yet to go");
    };
    Result<> deleted;
    RetryUntil(After(patience_), {300ms}, [&] {
      deleted = attempt();
      return deleted || kube::IsForbidden(deleted.error());
    });
    return deleted;
  }

  Result<> End() {
    {
      const std::scoped_lock lock(mutex_);
      ended_ = true;
    }
    return Delete(name_);
  }

  bool ended() const { return ended_; }

 private:
  const Cluster cluster_;
  const std::string name_;
  const Clock::duration patience_;
  // Held while a Sandbox is made, so that none appears after the end.
  std::mutex mutex_;
  std::atomic<bool> ended_ = false;
};

// It is usually the node's name, which serves if this user may not read Nodes.
std::string HostNameOf(const Cluster& cluster, const std::string& node) {
  if (node.empty()) return node;
  const Result<Json> found = cluster.client.Get({kube::kNodes, "", node});
  const std::string label =
      found ? kube::StringAt(*found, {"metadata", "labels", "kubernetes.io/hostname"}) : "";
  return label.empty() ? node : label;
}

void EndOnSignal(const std::shared_ptr<Fixtures>& fixtures) {
  CatchSignals([fixtures](int number) {
    if (number == SIGWINCH) return;
    if (fixtures->ended()) _Exit(128 + number);
    PrintToStderr("Deleting the self-test's sandboxes");
    Detach([fixtures, number] {
      if (const Result<> ended = fixtures->End(); !ended) PrintToStderr(ended.error().message);
      _Exit(128 + number);
    });
  });
}

}  // namespace

Result<std::vector<TrialReport>> RunSelfTest(const Cluster& cluster,
                                             const std::vector<kube::HuskLease>& nodes,
                                             Clock::duration patience) {
  const auto fixtures =
      std::make_shared<Fixtures>(cluster, TRY(GenerateName("self-test")), patience);
  EndOnSignal(fixtures);
  std::vector<TrialReport> reports(nodes.size());
  TRY(InParallel(nodes.size(), [&](size_t i) -> Result<> {
    const std::string prefix = Cat(fixtures->name(), "-", i, "-");
    TrialReport& report = reports[i] =
        RunTrial(cluster, {.name = prefix + "guest",
                           .host_name = HostNameOf(cluster, nodes[i].node_name),
                           .husk_address = nodes[i].address,
                           .patience = patience,
                           .create = std::bind_front(&Fixtures::Create, fixtures)});
    if (const Result<> deleted = fixtures->Delete(prefix); !deleted && !report.failure) {
      report.failure = {"clean-up", deleted.error().message,
                        "Check that the operator and this node's husk run"};
    }
    return {};
  }));
  // The signal's thread ends the program, and the trials that it cut short are no news.
  while (fixtures->ended()) Sleep(1s);
  return reports;
}

}  // namespace ramet::cli
