#include "shim/husk/node/control.h"

#include "shim/husk/base/failure.h"
#include "shim/husk/base/validation.h"

namespace ramet::husk {
namespace {

// HuskControl's callers act on an error's code, so none may have one by accident.
template <typename T>
Result<T> WithCode(int code, Result<T> result) {
  if (!result) return Error{result.error().message, code};
  return result;
}

Result<> Valid(const auto& request) { return WithCode(EINVAL, Validate(request)); }

Result<Empty> ToEmpty(const Result<>& result) {
  TRY(WithCode(EIO, result));
  return Empty();
}

Attempt ToAttempt(const Result<>& result) {
  Attempt attempt;
  if (!result) *attempt.mutable_failure() = ToFailure(result.error());
  return attempt;
}

}  // namespace

Result<std::shared_ptr<void>> NodeControl::Admit(const Ref& ref, const CallOptions& options) {
  TRY(Valid(ref));
  return sessions_.Admit(options.session, ref.id());
}

Result<std::shared_ptr<Guest>> NodeControl::FindGuest(const Ref& ref) {
  if (std::shared_ptr<Guest> guest = node_.Find(ref)) return guest;
  return Error{"the sandbox is not running on this node", ENOENT};
}

Error NodeControl::Watch(const WatchRequest& request,
                         const std::function<void(const NodeUpdate&)>& take,
                         const std::stop_token& stop) {
  const auto pass_on = [&](const NodeUpdate* update) {
    if (update != nullptr) take(*update);
    return !stop.stop_requested();
  };
  return Stream(request, pass_on, std::chrono::hours(1), stop);
}

Error NodeControl::Stream(const WatchRequest& request,
                          const std::function<bool(const NodeUpdate*)>& take,
                          Clock::duration interval, const std::stop_token& stop) {
  // An address can pass from a node that has died to a new one.
  if (const std::string& name = node_.deps().options.node_name;
      !request.node().empty() && request.node() != name) {
    return {Cat("the husk at its address is that of node ", name), ENOENT};
  }
  const Sessions::Session session = TRY(sessions_.Open(request.term()));
  for (Broadcaster::Watcher watcher(node_.deps().broadcaster);;) {
    std::optional<NodeUpdate> update = watcher.Next(After(interval), stop);
    if (update && update->complete()) update->set_session(*session);
    if (!take(update ? &*update : nullptr)) return {"the watch was cancelled", ECANCELED};
  }
}

Result<ForkPoint> NodeControl::Capture(const CaptureRequest& request, const CallOptions& options) {
  const auto call = TRY(Admit(request.ref(), options));
  return node_.Capture(request);
}

Result<Empty> NodeControl::Release(const ReleaseRequest& request, const CallOptions& options) {
  const auto call = TRY(Admit(request.ref(), options));
  node_.fork_points().Release(request);
  return Empty();
}

Result<Vm> NodeControl::Start(const StartRequest& request, const CallOptions& options) {
  const auto call = TRY(Admit(request.ref(), options));
  TRY(Valid(request));
  return WithCode(ENOSPC, node_.Start(request));
}

Result<Empty> NodeControl::SetPorts(const SetPortsRequest& request, const CallOptions& options) {
  const auto call = TRY(Admit(request.ref(), options));
  TRY(Valid(request));
  return ToEmpty(TRY(FindGuest(request.ref()))->SetPorts(request));
}

Result<Empty> NodeControl::SetEgress(const SetEgressRequest& request, const CallOptions& options) {
  const auto call = TRY(Admit(request.ref(), options));
  const auto egress = request.has_egress() ? std::optional(request.egress()) : std::nullopt;
  return ToEmpty(TRY(FindGuest(request.ref()))->SetEgress(egress));
}

Result<Empty> NodeControl::SetCredentials(const SetCredentialsRequest& request,
                                          const CallOptions& options) {
  const auto call = TRY(Admit(request.ref(), options));
  return ToEmpty(TRY(FindGuest(request.ref()))->SetCredentials(request.credentials()));
}

Result<Empty> NodeControl::SetNetwork(const NetworkSettings& request, const CallOptions& options) {
  const auto call = TRY(sessions_.Admit(options.session, ""));
  return ToEmpty(node_.deps().host.hypervisor.SetNetworkSettings(request));
}

Result<Empty> NodeControl::SetFence(const SetFenceRequest& request, const CallOptions& options) {
  const auto call = TRY(Admit(request.ref(), options));
  return ToEmpty(TRY(FindGuest(request.ref()))->SetFence(request));
}

Result<Attempt> NodeControl::Suspend(const SuspendRequest& request, const CallOptions& options) {
  const auto call = TRY(Admit(request.ref(), options));
  return ToAttempt(node_.Suspend(*TRY(FindGuest(request.ref())), request));
}

Result<Attempt> NodeControl::Resume(const ResumeRequest& request, const CallOptions& options) {
  const auto call = TRY(Admit(request.ref(), options));
  return ToAttempt(TRY(FindGuest(request.ref()))->Resume(request));
}

Result<Attempt> NodeControl::Rollback(const RollbackRequest& request, const CallOptions& options) {
  const auto call = TRY(Admit(request.start().ref(), options));
  const StartRequest& start = request.start();
  TRY(Valid(start));
  const LoadOrigin branch = node_.branches().Loader(start.ref(), start.branch());
  return ToAttempt(TRY(FindGuest(start.ref()))->Rollback(branch, request));
}

Result<Attempt> NodeControl::Resize(const ResizeRequest& request, const CallOptions& options) {
  const auto call = TRY(Admit(request.ref(), options));
  TRY(Valid(request.size()));
  return ToAttempt(TRY(FindGuest(request.ref()))->Resize(request.size()));
}

Result<Attempt> NodeControl::Restart(const RestartRequest& request, const CallOptions& options) {
  const auto call = TRY(Admit(request.start().ref(), options));
  TRY(Valid(request.start().size()));
  return ToAttempt(TRY(FindGuest(request.start().ref()))->Restart(request));
}

Result<Attempt> NodeControl::FetchVm(const FetchVmRequest& request, const CallOptions& options) {
  const auto call = TRY(Admit(request.ref(), options));
  TRY(Valid(request));
  return ToAttempt(node_.Fetch(request));
}

Result<Empty> NodeControl::Delete(const Ref& ref, const CallOptions& options) {
  const auto call = TRY(Admit(ref, options));
  node_.Delete(ref);
  return Empty();
}

Result<Attempt> NodeControl::MakeBranch(const MakeBranchRequest& request,
                                        const CallOptions& options) {
  const auto call = TRY(Admit(request.ref(), options));
  TRY(Valid(request));
  return ToAttempt(node_.MakeBranch(request));
}

Result<Attempt> NodeControl::PublishBranch(const PublishRequest& request,
                                           const CallOptions& options) {
  const auto call = TRY(Admit(request.ref(), options));
  return ToAttempt(node_.branches().Publish(request));
}

Result<Empty> NodeControl::DeleteBranch(const Ref& ref, const CallOptions& options) {
  const auto call = TRY(Admit(ref, options));
  node_.branches().Delete(ref);
  return Empty();
}

Result<Empty> NodeControl::KeepPool(const KeepPoolRequest& request, const CallOptions& options) {
  const auto call = TRY(Admit(request.ref(), options));
  TRY(Valid(request));
  node_.pools().Keep(request);
  return Empty();
}

Result<Empty> NodeControl::DropTemplates(const DropTemplatesRequest& request,
                                         const CallOptions& options) {
  const auto call = TRY(sessions_.Admit(options.session, ""));
  node_.DropTemplates(request.ns());
  return Empty();
}

Result<Empty> NodeControl::Retire(const Empty&, const CallOptions&) {
  return ToEmpty(node_.Retire());
}

}  // namespace ramet::husk
