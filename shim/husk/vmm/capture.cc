#include "shim/husk/vmm/capture.h"

#include <sys/socket.h>

#include "shim/husk/base/failure.h"
#include "shim/husk/base/shape.h"
#include "shim/husk/vmm/agent_socket.h"
#include "shim/husk/vmm/validate_snapshot.h"

namespace ramet::husk {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds kFreezeTimeout = 10s;
constexpr auto kRestoreTimeout = 60s;

}  // namespace

Attachments::Attachments(const std::vector<Fd>& first) {
  for (const Fd& fd : first) fds_.push_back(fd.get());
}

uint32_t Attachments::Add(Fd fd) {
  fds_.push_back(fd.get());
  owned_.push_back(std::move(fd));
  return fds_.size() - 1;
}

Result<> Attachments::AddTops(const Options& options, int disks,
                              google::protobuf::RepeatedPtrField<vmm::Top>& tops) {
  for (int i = 0; i < disks; ++i) {
    store::Top top = TRY(store::MakeTop(options.state_directory));
    vmm::Top& entry = *tops.Add();
    entry.set_write_fd(Add(std::move(top.write)));
    entry.set_read_fd(Add(std::move(top.read)));
  }
  return {};
}

Result<vmm::Request> PrepareCapture(const Options& options, const VmmProcess& vmm,
                                    const Shape& shape, Attachments& attachments) {
  vmm::Request request;
  request.mutable_capture()->set_freeze_timeout_ms(kFreezeTimeout.count());
  TRY(attachments.AddTops(options, CountDisks(shape), *request.mutable_capture()->mutable_tops()));
  TRY(vmm.cgroup().AllowMemory(shape));
  return request;
}

Result<CaptureResult> ReadCapture(vmm::Reply reply, std::vector<Fd> fds, const Shape& shape,
                                  bool may_lack_machine) {
  if (reply.code() == vmm::Reply::NOT_FROZEN)
    return Because(Failure::FREEZE_TIMEOUT, reply.error());
  if (reply.code() != vmm::Reply::OK) return Fail("capture the VM: ", reply.error());

  CaptureResult result;
  result.at_unix_ns = reply.at_unix_ns();
  result.report = std::move(*reply.mutable_captured());
  result.snapshot.state = std::move(*result.report.mutable_snapshot());
  result.snapshot.fds = std::move(fds);
  const bool only_disks = may_lack_machine && !result.snapshot.state.has_machine();
  TRY((only_disks ? ValidateLayers : ValidateSnapshot)(result.snapshot, shape)
          .In("the VMM's snapshot"));
  return result;
}

Result<CaptureResult> CaptureVmm(const Options& options, const VmmProcess& vmm, const Shape& shape,
                                 bool hold) {
  Attachments attachments;
  vmm::Request request = TRY(PrepareCapture(options, vmm, shape, attachments));
  request.mutable_capture()->set_hold(hold);
  request.mutable_capture()->set_without_free_pages(hold);
  const auto connection = std::make_shared<Fd>();
  std::vector<Fd> fds;
  vmm::Reply reply =
      TRY(vmm.Call(request, attachments.fds(), After(kCaptureTimeout), &fds, connection.get()));
  CaptureResult result = TRY(ReadCapture(std::move(reply), std::move(fds), shape));
  if (hold) result.hold = connection;
  return result;
}

Result<Restored> RestoreVmm(const Options& options, const VmmProcess& vmm,
                            const Snapshot& snapshot) {
  vmm::Request request;
  vmm::Restore& restore = *request.mutable_restore();
  *restore.mutable_snapshot() = snapshot.state;
  Attachments attachments(snapshot.fds);
  TRY(attachments.AddTops(options, CountDisks(snapshot.metadata.shape()), *restore.mutable_tops()));
  auto [near, far] = TRY(SocketPair(SOCK_STREAM));
  restore.mutable_connect()->set_socket_fd(attachments.Add(std::move(far)));

  const Shape& shape = snapshot.metadata.shape();
  TRY(vmm.cgroup().AllowMemory(shape));
  // A dormant VMM is allowed one already.
  if (shape.cpus() > 1) TRY(vmm.cgroup().AllowProcessors(shape.cpus()));
  const vmm::Reply reply = TRY(vmm.Call(request, attachments.fds(), After(kRestoreTimeout)));
  if (reply.code() == vmm::Reply::LAYER_LOST)
    return Because(Failure::FORK_POINT_LOST, reply.error());
  if (reply.code() != vmm::Reply::OK) return Fail("restore the VM: ", reply.error());
  return Restored{std::make_unique<AgentSocket>(std::move(near)), reply.at_unix_ns()};
}

}  // namespace ramet::husk
