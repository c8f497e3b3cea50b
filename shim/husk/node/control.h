#pragma once

#include "lib/control/husk_control.h"
#include "shim/husk/node/node.h"

namespace ramet::husk {

// Checks each request and its session, and passes it to the node. Calls run to their end whatever
// the deadline.
class NodeControl final : public HuskControl {
 public:
  explicit NodeControl(Node& node) : node_(node) {}

  Error Watch(const WatchRequest& request, const std::function<void(const NodeUpdate&)>& take,
              const std::stop_token& stop) override;
  // The same, for a server that has to ask whether its caller has gone. `take` is given null at
  // each `interval` in which nothing changes, and returns whether to go on.
  Error Stream(const WatchRequest& request, const std::function<bool(const NodeUpdate*)>& take,
               Clock::duration interval, const std::stop_token& stop = {});
  Result<ForkPoint> Capture(const CaptureRequest& request, const CallOptions& options) override;
  Result<Empty> Release(const ReleaseRequest& request, const CallOptions& options) override;
  Result<Vm> Start(const StartRequest& request, const CallOptions& options) override;
  Result<Empty> SetPorts(const SetPortsRequest& request, const CallOptions& options) override;
  Result<Empty> SetEgress(const SetEgressRequest& request, const CallOptions& options) override;
  Result<Empty> SetCredentials(const SetCredentialsRequest& request,
                               const CallOptions& options) override;
  Result<Empty> SetNetwork(const NetworkSettings& request, const CallOptions& options) override;
  Result<Empty> SetFence(const SetFenceRequest& request, const CallOptions& options) override;
  Result<Attempt> Suspend(const SuspendRequest& request, const CallOptions& options) override;
  Result<Attempt> Resume(const ResumeRequest& request, const CallOptions& options) override;
  Result<Attempt> Rollback(const RollbackRequest& request, const CallOptions& options) override;
  Result<Attempt> Resize(const ResizeRequest& request, const CallOptions& options) override;
  Result<Attempt> Restart(const RestartRequest& request, const CallOptions& options) override;
  Result<Attempt> FetchVm(const FetchVmRequest& request, const CallOptions& options) override;
  Result<Empty> Delete(const Ref& ref, const CallOptions& options) override;
  Result<Attempt> MakeBranch(const MakeBranchRequest& request, const CallOptions& options) override;
  Result<Attempt> PublishBranch(const PublishRequest& request, const CallOptions& options) override;
  Result<Empty> DeleteBranch(const Ref& ref, const CallOptions& options) override;
  Result<Empty> KeepPool(const KeepPoolRequest& request, const CallOptions& options) override;
  Result<Empty> DropTemplates(const DropTemplatesRequest& request,
                              const CallOptions& options) override;
  Result<Empty> Retire(const Empty&, const CallOptions&) override;

 private:
  // The call is under way for as long as the result lives.
  Result<std::shared_ptr<void>> Admit(const Ref& ref, const CallOptions& options);
  Result<std::shared_ptr<Guest>> FindGuest(const Ref& ref);

  Node& node_;
  Sessions& sessions_ = node_.sessions();
};

}  // namespace ramet::husk
