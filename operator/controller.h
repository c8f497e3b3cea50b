// Decides which objects need a pass, and runs the passes.
#pragma once

#include <string>
#include <thread>
#include <vector>

#include "lib/kube/work_queue.h"
#include "operator/pass.h"

namespace ramet::op {

// Nothing in the operator needs an orderly end, so a Controller lives as long as its process.
class Controller {
 public:
  Controller(const kube::Client& client, const std::string& lease_namespace, TlsFiles tls);

  // Returns once the caches are filled and the workers run.
  Result<> Start(Deadline deadline);
  const World& world() const { return world_; }

 private:
  void OnSandbox(const SandboxPtr& before, const SandboxPtr& after);
  void OnBranch(const BranchPtr& before, const BranchPtr& after);
  void OnUid(const std::string& uid);
  void OnConnection();
  void SweepSoon();

  void Work();
  Result<std::optional<Clock::duration>> Process(const std::string& key);

  kube::WorkQueue queue_;
  Cluster cluster_;
  Nodes nodes_;
  Tokens tokens_;
  Keys keys_;
  Events events_;
  const World world_{cluster_, nodes_, tokens_, keys_, events_};
  std::vector<std::thread> workers_;
};

}  // namespace ramet::op
