// A user who does random things with Sandboxes, Branches and pools, and drains nodes.
#pragma once

#include "test/sim/cluster/cluster.h"

namespace ramet::sim {

// The names of pull secrets that nothing could use begin with this.
inline constexpr const char* kBadSecretPrefix = "bad-";

class User {
 public:
  // Each user is fond of only some operations, so that rare sequences of those come up.
  User(Simulation& sim, Cluster& cluster, bool wants_checkpoints);

  // Does one thing, and returns at once with the name of the object that it concerns, if any.
  std::string Act();
  std::string StartByDigestOn(const std::string& node);
  void DeleteEverything();

 private:
  // Each returns as Act does, or nothing if it can't be done now.
  using Operation = std::optional<std::string> (User::*)();
  std::optional<std::string> Create();
  std::optional<std::string> Fork();
  std::optional<std::string> Scale();
  std::optional<std::string> MakeBranch();
  std::optional<std::string> StartFromBranch();
  std::optional<std::string> SuspendOrResume();
  std::optional<std::string> Wake();
  std::optional<std::string> RollBack();
  std::optional<std::string> SetOrRemoveCheckpointPolicy();
  std::optional<std::string> Claim();
  std::optional<std::string> Drain();
  std::optional<std::string> Delete();

  // Null if none that is wanted passes. Checkpoints, and what a pool owns, are never picked.
  template <typename Pointer>
  Pointer Pick(const std::map<std::string, Pointer>& objects, const auto& passes);
  op::SandboxPtr PickVm();
  op::BranchPtr PickBranch();
  // With a new name.
  std::string Apply(const kube::Resource& resource, const char* kind, kube::Json spec);
  std::string ApplySandbox(kube::Json spec, bool may_be_group);
  void ApplySecret(const std::string& name, const char* key, std::string value);
  // Returns its name.
  std::string ApplyPullSecret();
  kube::Json CheckpointPolicy();
  void Patch(const op::Sandbox& sandbox, kube::Json patch);

  Simulation& sim_;
  Cluster& cluster_;
  const bool wants_checkpoints_;
  std::vector<Operation> operations_;
  int names_ = 0;
};

}  // namespace ramet::sim
