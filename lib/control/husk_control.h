// The calls by which reconcilers control a node: the seam between the operator and a husk. The husk
// implements it, gRPC carries it, and in the simulation a faulty network does. proto/husk.proto
// says what each call promises.
#pragma once

#include <functional>
#include <stop_token>

#include "lib/base/result.h"
#include "lib/base/time.h"
#include "proto/husk.pb.h"

namespace ramet::husk {

struct CallOptions {
  // The caller stops waiting then, and the husk carries on.
  Deadline deadline = kNoDeadline;
  // From the first update of the caller's Watch.
  std::string session;
};

// How gRPC carries CallOptions::session.
inline constexpr const char* kSessionMetadata = "ramet-session";

// Whether the husk has given its last word on a call: EINVAL for a bad request, ENOENT for a VM
// that the node doesn't have, ENOSPC if it has no room, or EIO for any other failure. After other
// errors the call may have taken effect, or may yet.
inline bool IsAnswer(const Error& error) {
  return error.code == EINVAL || error.code == ENOENT || error.code == ENOSPC || error.code == EIO;
}

// Thread-safe.
class HuskControl {
 public:
  virtual ~HuskControl() = default;

  // Gives `take` everything on the node, and then each change. Returns why that has ended.
  virtual Error Watch(const WatchRequest& request,
                      const std::function<void(const NodeUpdate&)>& take,
                      const std::stop_token& stop) = 0;

  virtual Result<ForkPoint> Capture(const CaptureRequest& request, const CallOptions& options) = 0;
  virtual Result<Empty> Release(const ReleaseRequest& request, const CallOptions& options) = 0;

  virtual Result<Vm> Start(const StartRequest& request, const CallOptions& options) = 0;
  virtual Result<Empty> SetPorts(const SetPortsRequest& request, const CallOptions& options) = 0;
  virtual Result<Empty> SetEgress(const SetEgressRequest& request, const CallOptions& options) = 0;
  virtual Result<Empty> SetCredentials(const SetCredentialsRequest& request,
                                       const CallOptions& options) = 0;
  virtual Result<Empty> SetNetwork(const NetworkSettings& request, const CallOptions& options) = 0;
  virtual Result<Empty> SetFence(const SetFenceRequest& request, const CallOptions& options) = 0;
  virtual Result<Attempt> Suspend(const SuspendRequest& request, const CallOptions& options) = 0;
  virtual Result<Attempt> Resume(const ResumeRequest& request, const CallOptions& options) = 0;
  virtual Result<Attempt> Rollback(const RollbackRequest& request, const CallOptions& options) = 0;
  virtual Result<Attempt> Resize(const ResizeRequest& request, const CallOptions& options) = 0;
  virtual Result<Attempt> Restart(const RestartRequest& request, const CallOptions& options) = 0;
  virtual Result<Attempt> FetchVm(const FetchVmRequest& request, const CallOptions& options) = 0;
  virtual Result<Empty> Delete(const Ref& ref, const CallOptions& options) = 0;

  virtual Result<Attempt> MakeBranch(const MakeBranchRequest& request,
                                     const CallOptions& options) = 0;
  virtual Result<Attempt> PublishBranch(const PublishRequest& request,
                                        const CallOptions& options) = 0;
  virtual Result<Empty> DeleteBranch(const Ref& ref, const CallOptions& options) = 0;

  virtual Result<Empty> KeepPool(const KeepPoolRequest& request, const CallOptions& options) = 0;
  virtual Result<Empty> DropTemplates(const DropTemplatesRequest& request,
                                      const CallOptions& options) = 0;
  virtual Result<Empty> Retire(const Empty& request, const CallOptions& options) = 0;
};

}  // namespace ramet::husk
