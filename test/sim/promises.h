// The promises that must hold at every step, checked against what really is on the nodes and not
// against what husks report. docs/simulation.md lists them.
#pragma once

#include "test/sim/cluster/cluster.h"

namespace ramet::sim {

class Promises final : public GuestObserver, public ObjectObserver {
 public:
  explicit Promises(Simulation& sim) : sim_(sim) {}
  // Before anything happens in it.
  void Watch(Cluster& cluster);

  // Whether a state is one that the Sandbox's user expects it to have, or it has lost that fairly.
  bool IsExpected(const GuestState& state) const;

  void OnCapture(const GuestState& state, const std::string& request) override;
  void OnNewIdentity(const GuestState& state, size_t from, const std::string& request) override;
  void OnFailover(const GuestState& state, const std::string& sandbox) override;
  void OnResume(const GuestState& state) override;
  void OnServing(const GuestState& state) override;
  void OnSave(const GuestState& state, bool encrypted, const std::string& request) override;
  void OnPowerLoss(const GuestState& state) override;
  void OnDestruction() override { must_check_ = true; }
  void OnSandbox(const op::SandboxPtr& before, const op::SandboxPtr& after) override;
  void OnBranch(const op::BranchPtr& before, const op::BranchPtr& after) override;

 private:
  // What is known of a Sandbox's past.
  struct Past {
    // The latest version, which stays once it is gone.
    op::SandboxPtr object;
    // The timelines that it may rightly be on, each with the token of the rollback that began it,
    // or with none. Empty until it has been reported Ready.
    std::map<int, std::string> timelines;
    // Every timeline that began under its name, likewise.
    std::map<int, std::string> begun;
    std::set<std::string> answered_rollbacks;
    // The timeline that the latest failover in its status began, or zero.
    int era = 0;
    bool lost_power = false;
    // Whether an earlier object had its name.
    bool remade = false;
    // Whether it, or its group, has ever had a checkpoint policy.
    bool had_policy = false;
    bool born_with_policy = false;
    bool has_dropped_policy = false;

    // For a group: the captured state that its children start from, how many of those were deleted
    // though it still asked for them, and the fewest that it has asked for since each was made.
    std::optional<size_t> instant;
    int64_t children_deleted = 0;
    std::map<std::string, int64_t> fewest_replicas;
  };

  void CheckNothingWantedIsGone();
  // The states that are the latest of their timelines, in VMs and in suspended guests' folders.
  std::vector<std::pair<const GuestState*, const Machine*>> LiveStates() const;
  void OnVmStatus(const op::Sandbox& before, const op::Sandbox& after, Past& past);
  void CheckAllFenced(const op::Sandbox& sandbox, const Past& past);
  void OnHandOver(const op::Sandbox& sandbox, Past& past);
  void CheckFinal(const kube::Object& object, std::string_view reason);
  void CheckPullSecret(const op::Sandbox& sandbox);
  void OnGroupStatus(const op::Sandbox& group, Past& past);
  void OnChildDeleted(const op::Sandbox& child);
  std::vector<op::SandboxPtr> ChildrenOf(const op::Sandbox& group) const;

  Simulation& sim_;
  Cluster* cluster_ = nullptr;
  // By name, which the user never uses twice.
  std::map<std::string, Past> pasts_;
  // The latest version of each Branch, by UID.
  std::map<std::string, op::BranchPtr> branches_;
  // The requests that have had their capture, each with the era of what it captured.
  std::set<std::pair<std::string, int64_t>> captured_for_;
  // By timeline: the one that the latest failover before it began, which may be itself, or zero.
  std::map<int, int> eras_;
  bool must_check_ = false;
};

}  // namespace ramet::sim
