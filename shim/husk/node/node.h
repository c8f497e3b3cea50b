// Everything that runs on one node. proto/husk.proto says what each operation promises.
#pragma once

#include "shim/husk/node/pools.h"
#include "shim/husk/node/sessions.h"
#include "shim/husk/snapshots/fork_points.h"
#include "shim/husk/snapshots/templates.h"

namespace ramet::husk {

// Never destroyed, since its VMs outlive the process. Takes only validated requests. Thread-safe.
class Node {
 public:
  // Adopts what an earlier husk left running. All of `host` must last as long as the process.
  static Result<Node*> Create(const Options& options, const Host& host);

  Dependencies& deps() { return deps_; }
  Sessions& sessions() { return sessions_; }
  ForkPoints& fork_points() { return fork_points_; }
  Branches& branches() { return branches_; }
  Pools& pools() { return pools_; }

  // Null if there is none.
  std::shared_ptr<Guest> Find(const Ref& ref);
  // Fails only for lack of room.
  Result<Vm> Start(const StartRequest& request);
  // These two first delete the fork point that the VM started from, if it has been saved here,
  // since that has the folder which the VM's state needs.
  Result<> Suspend(Guest& guest, const SuspendRequest& request);
  Result<> Fetch(const FetchVmRequest& request);
  // The record of a departing VM whose saved state has that digest, for the node that fetches it.
  Result<VmRecord> DepartingRecord(const Ref& ref, const std::string& digest);
  void Delete(const Ref& ref);
  ForkPoint Capture(const CaptureRequest& request);
  Result<> MakeBranch(const MakeBranchRequest& request);
  void DropTemplates(const std::string& ns);
  Result<> Retire();

  // In node_fences.cc. `sent` is from before the request.
  void OnLeaseRenewed(Clock::time_point sent);

  // In node_usage.cc.
  MemoryUsage Meter();
  Result<Footprint> Measure(const Ref& ref);

 private:
  Node(const Options& options, const Host& host) : deps_(options, host) {}

  Result<> Recover();
  // Returns the ancestors among them.
  Result<Lineage> AdoptCaptures();
  Result<std::map<std::string, VmRecord>> ReadJournal(bool& some_corrupt);
  // Repeats the hypervisor's self-test until it passes. Until then the node takes no guests.
  void AwaitSelfTest(const std::stop_token& stop);
  // The shape is empty if the source is gone, which the function then reports.
  std::pair<LoadOrigin, Shape> SourceOf(const StartRequest& request);
  Result<Origin> FromImage(const Ref& ref, const ImageSource& source);
  void PublishTemplates();
  std::vector<std::shared_ptr<Guest>> ListGuests();
  // In node_stalls.cc.
  void WatchStalls(const std::stop_token& stop);
  // In node_fences.cc.
  std::string RenewalPath() const;
  void RecoverRenewal();

  Dependencies deps_;
  Sessions sessions_{deps_.broadcaster};
  Templates templates_{deps_};
  ForkPoints fork_points_{deps_};
  Branches branches_{deps_};
  Pools pools_{deps_, branches_};
  Thread self_test_;
  Thread stall_watcher_;
  // Held while a guest is added, which can take an eviction. It guards `fetching_`, and comes
  // before `mutex_`.
  SharedMutex admitting_;
  std::set<std::string> fetching_;
  SharedMutex measuring_;  // Guards the next two.
  MemoryUsage last_usage_;
  Deadline last_usage_expiry_;
  std::mutex mutex_;  // Guards guests_, and orders PublishTemplates.
  std::map<std::string, std::shared_ptr<Guest>> guests_;
};

}  // namespace ramet::husk
