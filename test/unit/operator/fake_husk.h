// A husk that only keeps lists, and fails as a test tells it to. It needs a sim::Scheduler, under
// which one thread runs at a time.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "lib/control/husk_control.h"
#include "test/sim/scheduler/scheduler.h"
#include "test/unit/operator/fake_guests.h"

namespace ramet::op {

class FakeHusk final : public husk::HuskControl {
 public:
  // `peers` has every husk, by its address.
  FakeHusk(sim::Scheduler& scheduler, const std::map<std::string, std::shared_ptr<FakeHusk>>& peers)
      : scheduler_(scheduler), process_(scheduler.process()), peers_(peers) {}

  // What a test scripts. A key of these two is a call's name. For how a VM's start ends it is
  // "Boot", or "Boot " and the Sandbox's name; for a pool's member, "Member"; and for the writing
  // of a Branch that has been captured, "Save".
  std::map<std::string, husk::Failure::Reason> failures;
  std::map<std::string, Error> errors;
  Clock::duration boot_time = std::chrono::milliseconds(100);
  uint64_t branch_added_bytes = 0;
  // If it isn't zero, a rollback's VM is first reported as it was, and only this much later anew.
  Clock::duration rollback_report_delay{};
  // Called as each call arrives, on the caller's thread.
  std::function<void()> on_call = [] {};

  void SetOnline(bool online);
  void SetAvailable(int64_t bytes);
  void SetAvailableDisk(int64_t bytes);
  void SetRevision(husk::Revision revision);
  // The guests that it boots from now on see all of it.
  void SetProcessor(const husk::Processor& processor);
  // Loses all that is in memory, as a node that reboots does.
  void Reboot();
  // Each adds or replaces one, and reports it.
  void Put(const husk::Vm& vm);
  void Put(const husk::ForkPoint& fork_point);
  void Put(const husk::Branch& branch);
  void Put(const husk::Pool& pool);
  void AddTemplates(const std::string& ns);

  // What a test inspects. These four are by id.
  std::map<std::string, husk::Vm> vms;
  std::map<std::string, husk::ForkPoint> fork_points;
  std::map<std::string, husk::Branch> branches;
  std::map<std::string, husk::Pool> pools;
  std::set<std::string> template_namespaces;
  std::map<std::string, int> calls;
  // How many times a VM has been paused for a fork point or a Branch.
  int captures = 0;
  // By the Sandbox's name.
  std::map<std::string, husk::StartRequest> starts;
  husk::SetEgressRequest last_egress;
  husk::Credentials last_credentials;
  husk::NetworkSettings settings;
  husk::SuspendRequest last_suspend;
  husk::MakeBranchRequest last_make_branch;
  const std::shared_ptr<FakeGuests> guests = std::make_shared<FakeGuests>(on_call);

  Error Watch(const husk::WatchRequest&, const std::function<void(const husk::NodeUpdate&)>& take,
              const std::stop_token& stop) override;
  Result<husk::ForkPoint> Capture(const husk::CaptureRequest& request,
                                  const husk::CallOptions&) override;
  Result<husk::Empty> Release(const husk::ReleaseRequest& request,
                              const husk::CallOptions&) override;
  Result<husk::Vm> Start(const husk::StartRequest& request, const husk::CallOptions&) override;
  Result<husk::Empty> SetPorts(const husk::SetPortsRequest& request,
                               const husk::CallOptions&) override;
  Result<husk::Empty> SetEgress(const husk::SetEgressRequest& request,
                                const husk::CallOptions&) override;
  Result<husk::Empty> SetCredentials(const husk::SetCredentialsRequest& request,
                                     const husk::CallOptions&) override;
  Result<husk::Empty> SetNetwork(const husk::NetworkSettings& request,
                                 const husk::CallOptions&) override;
  Result<husk::Empty> SetFence(const husk::SetFenceRequest& request,
                               const husk::CallOptions&) override;
  Result<husk::Attempt> Suspend(const husk::SuspendRequest& request,
                                const husk::CallOptions&) override;
  Result<husk::Attempt> Resume(const husk::ResumeRequest& request,
                               const husk::CallOptions&) override;
  Result<husk::Attempt> Rollback(const husk::RollbackRequest& request,
                                 const husk::CallOptions&) override;
  Result<husk::Attempt> Resize(const husk::ResizeRequest& request,
                               const husk::CallOptions&) override;
  Result<husk::Attempt> Restart(const husk::RestartRequest& request,
                                const husk::CallOptions&) override;
  Result<husk::Attempt> FetchVm(const husk::FetchVmRequest& request,
                                const husk::CallOptions&) override;
  Result<husk::Empty> Delete(const husk::Ref& ref, const husk::CallOptions&) override;
  Result<husk::Attempt> MakeBranch(const husk::MakeBranchRequest& request,
                                   const husk::CallOptions&) override;
  Result<husk::Attempt> PublishBranch(const husk::PublishRequest& request,
                                      const husk::CallOptions&) override;
  Result<husk::Empty> DeleteBranch(const husk::Ref& ref, const husk::CallOptions&) override;
  Result<husk::Empty> KeepPool(const husk::KeepPoolRequest& request,
                               const husk::CallOptions&) override;
  Result<husk::Empty> DropTemplates(const husk::DropTemplatesRequest& request,
                                    const husk::CallOptions&) override;
  Result<husk::Empty> Retire(const husk::Empty& request, const husk::CallOptions&) override;

 private:
  // Counts the call. Returns a reply, which has a failure if one is scripted.
  Result<husk::Attempt> Begin(const std::string& call);
  std::optional<husk::Failure> FailureOf(const std::string& key) const;
  void Publish(husk::NodeUpdate update);
  void PublishCapacity();
  void AddNodeState(husk::NodeUpdate& update) const;

  sim::Scheduler& scheduler_;
  sim::Process& process_;
  const std::map<std::string, std::shared_ptr<FakeHusk>>& peers_;
  bool online_ = true;
  int64_t available_ = int64_t{8} << 30;
  int64_t available_disk_ = int64_t{1} << 40;
  husk::Revision revision_ = husk::Revision_MAX;
  husk::Processor processor_;
  std::vector<husk::NodeUpdate> updates_;
  std::mutex mutex_;
  CondVar changed_;
};

}  // namespace ramet::op
