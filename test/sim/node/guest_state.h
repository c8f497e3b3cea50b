// The truth about what simulated guests hold, which the promises are checked against.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "shim/husk/host/snapshot.h"

namespace ramet::sim {

// Stands for a guest's memory and disks.
struct GuestState {
  // The Sandbox whose identity it was last given.
  std::string sandbox;
  // A timeline begins each time that a VM is given an identity, and goes on through suspensions and
  // moves. Zero for a template.
  int timeline = 0;
  // How often its timeline's workload had been let run. A copy with a lower count is out of date.
  int runs = 0;
  // The Sandboxes whose secrets are in it.
  std::set<std::string> secrets;
};

// The value of every Secret that the simulated user gives to a guest.
inline constexpr const char* kSecretValue = "hunter2";

// The states that have been captured, and how far each timeline has come, on all nodes.
class GuestHistory {
 public:
  // A snapshot carries only the number of its state.
  husk::Snapshot Record(const GuestState& state) {
    captured_.push_back(state);
    return SnapshotOf(captured_.size() - 1);
  }
  static husk::Snapshot SnapshotOf(size_t number) {
    husk::Snapshot snapshot;
    snapshot.state.mutable_machine();
    snapshot.state.add_layers()->set_id(std::to_string(number));
    return snapshot;
  }
  static size_t NumberOf(const husk::Snapshot& snapshot) {
    return std::stoul(snapshot.state.layers(0).id());
  }
  const GuestState& Captured(size_t number) const { return captured_.at(number); }

  void BeginTimeline(GuestState& state) {
    state.timeline = static_cast<int>(runs_.size());
    state.runs = runs_.emplace_back(0);
  }
  void Run(GuestState& state) { state.runs = ++runs_.at(state.timeline); }
  bool IsLatest(const GuestState& state) const { return state.runs == runs_.at(state.timeline); }

 private:
  std::vector<GuestState> captured_;
  std::vector<int> runs_{0};
};

// Told what happens on nodes. `request` is the operator's call that caused it: a verb, a space and
// an id, and for a rollback a space and its token. It is empty if the husk acted by itself.
class GuestObserver {
 public:
  virtual ~GuestObserver() = default;

  virtual void OnCapture(const GuestState& state, const std::string& request) = 0;
  // A copy of the captured state with that number begins a timeline.
  virtual void OnNewIdentity(const GuestState& state, size_t from, const std::string& request) = 0;
  // A checkpoint begins a timeline for the Sandbox of that name.
  virtual void OnFailover(const GuestState& state, const std::string& sandbox) = 0;
  // A suspended state is about to run.
  virtual void OnResume(const GuestState& state) = 0;
  // Its fence has been opened, or is to stay open for longer.
  virtual void OnServing(const GuestState& state) = 0;
  virtual void OnSave(const GuestState& state, bool encrypted, const std::string& request) = 0;
  // It was in the memory of a node that has lost power.
  virtual void OnPowerLoss(const GuestState& state) = 0;
  // A VM has ended, or a snapshot has been removed from a disk.
  virtual void OnDestruction() = 0;
};

}  // namespace ramet::sim
