// The connection to one husk, and a cache of what is on its node that a watch keeps up to date.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "operator/nodes/dialer.h"

namespace ramet::op {

// How long a husk can be disconnected, as when it restarts, before its node counts as lost.
inline constexpr std::chrono::seconds kNodeGrace{40};

// A VM as its husk last reported it, and when that report arrived.
struct ObservedVm {
  husk::Vm vm;
  Clock::time_point at = Clock::now();
};

// The calls to a husk that can take long, and so run in the background.
enum class Operation {
  kCapture,
  kSuspend,
  kResume,
  kRollback,
  kResize,
  kRestart,
  kFetchVm,
  kMakeBranch,
  kPublishBranch
};

// Why the latest attempt at an Operation failed.
struct FailedAttempt {
  // The husk's answer, or an Error if the call itself broke and may or may not have taken effect.
  Result<husk::Failure> failure;
  Clock::time_point at = Clock::now();
  // How many attempts in a row have failed.
  int count = 1;
};

// Errors are as HuskControl's. After a call whose outcome is unknown it reconnects, so that while
// it is connected, no call of its own or of an earlier leader's can take it by surprise.
// Thread-safe.
class HuskClient {
 public:
  // Called with no lock held, on the client's own threads.
  struct Hooks {
    // The VM, fork point, Branch or pool with this id has changed, or an operation on it has ended.
    std::function<void(const std::string& id)> on_change;
    // The husk has connected or disconnected.
    std::function<void()> on_connection;
    // The set of namespaces that have templates on the node has changed.
    std::function<void()> on_templates;
    // This operator's term as the leader, or zero. Only a leader's calls are admitted.
    std::function<uint64_t()> term;
    // For Nodes: what its Ranges gives may have changed.
    std::function<void()> on_ranges;
    // For Nodes: a Node has been deleted, or has changed in a way that matters here.
    std::function<void()> on_node;
  };

  // Cached reports are immutable and shared.
  template <typename Report>
  using Cached = std::shared_ptr<const Report>;

  // All that is on the node, in the order of its ids.
  struct Inventory {
    std::vector<Cached<ObservedVm>> vms;
    std::vector<Cached<husk::ForkPoint>> fork_points;
    std::vector<Cached<husk::Branch>> branches;
    std::vector<Cached<husk::Pool>> pools;
    std::vector<std::string> template_namespaces;
  };

  // Connects in the background, for as long as it lives. With no address it never does.
  HuskClient(const std::string& name, const std::string& address, const Dialer& dialer,
             Hooks hooks);
  ~HuskClient();

  // The node's name.
  const std::string& name() const;
  const std::string& address() const;
  // While it isn't, the cache has what the husk last reported.
  bool connected() const;
  // That of its latest watch. A husk that restarts has another.
  std::string session() const;
  // When a node that isn't connected counts as lost.
  Deadline lost_at() const;
  void WaitUntilConnected(Deadline deadline) const;
  // Counts as disconnected at once, and watches anew, under the term that the hook gives then.
  void Reconnect();
  // For the gateway and builds. Only of a node that has been connected.
  HuskData& data() const;
  // A request to a running guest's agent that has one answer, which may be an error of its own.
  Result<agent::Response> AskAgent(const husk::Ref& vm, agent::Request request) const;

  // Reads of the cache. Each Find gives null if there is none.
  Cached<ObservedVm> FindVm(const std::string& id) const;
  Cached<husk::ForkPoint> FindForkPoint(const std::string& id) const;
  Cached<husk::Branch> FindBranch(const std::string& id) const;
  Cached<husk::Pool> FindPool(const std::string& id) const;
  husk::NodeCapacity capacity() const;
  bool HasTemplates(const std::string& ns) const;
  // Stops at the first VM for which `test` is true. `test` must not use this client.
  bool AnyVm(const std::function<bool(const husk::Vm&)>& test) const;
  Inventory List() const;

  // Returns once FindVm finds it, so that from then on its absence means that it is lost.
  Result<> Start(const husk::StartRequest& request);
  // These four likewise return once the cache shows their effect.
  Result<> SetCredentials(const husk::SetCredentialsRequest& request);
  Result<> SetFence(const husk::SetFenceRequest& request);
  Result<> SetPorts(const husk::SetPortsRequest& request);
  Result<> KeepPool(const husk::KeepPoolRequest& request);
  // And this once it shows any headers that the rules set.
  Result<> SetEgress(const husk::SetEgressRequest& request);
  Result<> SetNetwork(const husk::NetworkSettings& settings);
  Result<> DropTemplates(const std::string& ns);
  Result<> Retire();

  // The Operations. Each returns at once, and ends in `on_change` when it has failed or the cache
  // shows its effect. Only one runs at a time for an id, and a call meanwhile does nothing.
  void Capture(husk::CaptureRequest request);
  void Suspend(husk::SuspendRequest request);
  void Resume(husk::ResumeRequest request);
  void Rollback(husk::RollbackRequest request);
  // These two keep `held` for as long as they run.
  void Resize(husk::ResizeRequest request, std::shared_ptr<void> held);
  void Restart(husk::RestartRequest request, std::shared_ptr<void> held);
  void FetchVm(husk::FetchVmRequest request);
  void MakeBranch(husk::MakeBranchRequest request);
  void PublishBranch(husk::PublishRequest request);
  // Null unless the latest attempt failed. It is kept for a minute or more. `token` is a
  // rollback's.
  Cached<FailedAttempt> LastFailure(const std::string& id, Operation operation,
                                    std::string_view token = "") const;

  // Clean-up, which runs in the background in the same way. Its failures are only logged, so
  // repeat it until the cache shows its effect.
  void DeleteVm(const husk::Ref& ref);
  // `forget` also drops the record that keeps the fork point from being taken again.
  void ReleaseForkPoint(const husk::Ref& ref, bool forget);
  void DeleteBranch(const husk::Ref& ref);

  // Whether an Operation or a clean-up is running for this id, even an earlier leader's.
  bool Busy(const std::string& id) const;
  // Whether it is a clean-up.
  bool CleaningUp(const std::string& id) const;
  // The number of ids that are Busy.
  size_t busy_count() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

using HuskClientPtr = std::shared_ptr<HuskClient>;

// A copy of a cached report, or an empty one if there is none.
template <typename Report>
Report OrEmpty(const HuskClient::Cached<Report>& report) {
  return report ? *report : Report();
}

}  // namespace ramet::op
