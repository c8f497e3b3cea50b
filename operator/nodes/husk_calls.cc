// A HuskClient's calls to its husk.

#include "lib/control/egress.h"
#include "lib/control/shape.h"
#include "operator/nodes/husk_state.h"

namespace ramet::op {

using husk::HuskControl;

Result<> HuskClient::Start(const husk::StartRequest& request) {
  TRY(state_->Call(&HuskControl::Start, request, kShortCallTimeout));
  if (state_->AwaitCache([&] { return state_->vms.contains(request.ref().id()); })) return {};
  return Fail("node ", name(), " doesn't list the VM that it has accepted");
}

Result<> HuskClient::SetFence(const husk::SetFenceRequest& request) {
  return state_->ChangeVm(&HuskControl::SetFence, request);
}

Result<> HuskClient::SetPorts(const husk::SetPortsRequest& request) {
  return state_->ChangeVm(&HuskControl::SetPorts, request);
}

Result<> HuskClient::KeepPool(const husk::KeepPoolRequest& request) {
  TRY(state_->Call(&HuskControl::KeepPool, request, kShortCallTimeout));
  state_->AwaitCache([&] {
    const auto pool = Lookup(state_->pools, request.ref().id());
    return pool ? pool->wanted() == request.members() && pool->branch() == request.branch().id()
                : request.members() == 0;
  });
  return {};
}

Result<> HuskClient::SetEgress(const husk::SetEgressRequest& request) {
  TRY(state_->Call(&HuskControl::SetEgress, request, kShortCallTimeout));
  if (husk::HeadersOf(request.egress()).empty()) return {};
  // So that the caller can go on to give it their values.
  state_->AwaitCache([&] {
    const auto now = Lookup(state_->vms, request.ref().id());
    return !now || std::ranges::equal(now->vm.headers(), husk::HeadersOf(request.egress()), {},
                                      &husk::Egress::Header::SerializeAsString,
                                      &husk::Egress::Header::SerializeAsString);
  });
  return {};
}

Result<> HuskClient::SetCredentials(const husk::SetCredentialsRequest& request) {
  return state_->ChangeVm(&HuskControl::SetCredentials, request);
}

Result<> HuskClient::SetNetwork(const husk::NetworkSettings& settings) {
  TRY(state_->Call(&HuskControl::SetNetwork, settings, kShortCallTimeout));
  return {};
}

Result<> HuskClient::DropTemplates(const std::string& ns) {
  husk::DropTemplatesRequest request;
  request.set_ns(ns);
  TRY(state_->Call(&HuskControl::DropTemplates, request, kShortCallTimeout));
  return {};
}

Result<> HuskClient::Retire() {
  TRY(state_->Call(&HuskControl::Retire, husk::Empty(), kLongCallTimeout));
  return {};
}

void HuskClient::Capture(husk::CaptureRequest request) {
  const husk::Ref ref = request.ref();
  const std::string& id = ref.id();
  state_->StartOperation(ref, FailureKey(id, Operation::kCapture), &HuskControl::Capture,
                         std::move(request),
                         [state = state_.get(), id] { return state->fork_points.contains(id); });
}

void HuskClient::Suspend(husk::SuspendRequest request) {
  const husk::Ref ref = request.ref();
  const std::string& id = ref.id();
  state_->StartOperation(ref, FailureKey(id, Operation::kSuspend), &HuskControl::Suspend,
                         std::move(request), state_->VmReportedAgain(id));
}

void HuskClient::Resume(husk::ResumeRequest request) {
  const husk::Ref ref = request.ref();
  const std::string& id = ref.id();
  state_->StartOperation(ref, FailureKey(id, Operation::kResume), &HuskControl::Resume,
                         std::move(request), state_->VmReportedAgain(id));
}

void HuskClient::Rollback(husk::RollbackRequest request) {
  const husk::Ref ref = request.start().ref();
  const std::string& id = ref.id();
  const std::string key = FailureKey(id, Operation::kRollback, request.token());
  // Not just any later report: until the token shows, the rollback could still be refused.
  const auto shown = [state = state_.get(), id, token = request.token()] {
    const auto now = Lookup(state->vms, id);
    return !now || now->vm.state() == husk::Vm::ENDED || now->vm.rollback_token() == token;
  };
  state_->StartOperation(ref, key, &HuskControl::Rollback, std::move(request), shown);
}

void HuskClient::Resize(husk::ResizeRequest request, std::shared_ptr<void> held) {
  const husk::Ref ref = request.ref();
  const auto shown = [state = state_.get(), id = ref.id(), size = request.size(),
                      held = std::move(held)] {
    const auto now = Lookup(state->vms, id);
    return !now || now->vm.state() != husk::Vm::RUNNING || !IsToGrow(now->vm, size);
  };
  state_->StartOperation(ref, FailureKey(ref.id(), Operation::kResize), &HuskControl::Resize,
                         std::move(request), shown);
}

void HuskClient::Restart(husk::RestartRequest request, std::shared_ptr<void> held) {
  const husk::Ref ref = request.start().ref();
  const auto shown = [state = state_.get(), id = ref.id(), before = FindVm(ref.id()),
                      held = std::move(held)] {
    const auto now = Lookup(state->vms, id);
    return !now || !before || now->vm.reboots().count() != before->vm.reboots().count();
  };
  state_->StartOperation(ref, FailureKey(ref.id(), Operation::kRestart), &HuskControl::Restart,
                         std::move(request), shown);
}

void HuskClient::FetchVm(husk::FetchVmRequest request) {
  const husk::Ref ref = request.ref();
  const std::string& id = ref.id();
  state_->StartOperation(ref, FailureKey(id, Operation::kFetchVm), &HuskControl::FetchVm,
                         std::move(request),
                         [state = state_.get(), id] { return state->vms.contains(id); });
}

void HuskClient::MakeBranch(husk::MakeBranchRequest request) {
  const husk::Ref ref = request.ref();
  const std::string& id = ref.id();
  const auto shown = [state = state_.get(), id, upload = request.has_upload(),
                      before = FindBranch(id)] {
    const auto branch = Lookup(state->branches, id);
    if (branch && branch == before && branch->has_failure()) return false;
    return branch && (upload || branch->state() != husk::Branch::WRITING);
  };
  state_->StartOperation(ref, FailureKey(id, Operation::kMakeBranch), &HuskControl::MakeBranch,
                         std::move(request), shown);
}

void HuskClient::PublishBranch(husk::PublishRequest request) {
  const husk::Ref ref = request.ref();
  const std::string& id = ref.id();
  const auto shown = [state = state_.get(), id, reference = request.artifact().reference()] {
    const auto branch = Lookup(state->branches, id);
    return !branch || branch->published() == reference;
  };
  state_->StartOperation(ref, FailureKey(id, Operation::kPublishBranch),
                         &HuskControl::PublishBranch, std::move(request), shown);
}

void HuskClient::DeleteVm(const husk::Ref& ref) {
  state_->StartCleanup(ref, "delete VM", &HuskControl::Delete, ref,
                       [state = state_.get(), id = ref.id()] { return !state->vms.contains(id); });
}

void HuskClient::ReleaseForkPoint(const husk::Ref& ref, bool forget) {
  husk::ReleaseRequest request;
  *request.mutable_ref() = ref;
  request.set_forget(forget);
  const auto shown = [state = state_.get(), id = ref.id(), forget] {
    const auto fork_point = Lookup(state->fork_points, id);
    return !fork_point || (!forget && fork_point->has_failure());
  };
  state_->StartCleanup(ref, "release fork point", &HuskControl::Release, request, shown);
}

void HuskClient::DeleteBranch(const husk::Ref& ref) {
  state_->StartCleanup(
      ref, "delete Branch", &HuskControl::DeleteBranch, ref,
      [state = state_.get(), id = ref.id()] { return !state->branches.contains(id); });
}

Result<agent::Response> HuskClient::AskAgent(const husk::Ref& vm, agent::Request request) const {
  husk::CallRequest call;
  *call.mutable_ref() = vm;
  *call.mutable_request() = std::move(request);
  std::optional<agent::Response> response = TRY(data().Call(call)->Next(After(kShortCallTimeout)));
  if (!response) return Error{"the guest's agent did not answer in time", ETIMEDOUT};
  return *std::move(response);
}

}  // namespace ramet::op
