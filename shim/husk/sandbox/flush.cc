#include "shim/husk/sandbox/flush.h"

namespace ramet::husk {
namespace {

constexpr auto kFlushTimeout = std::chrono::minutes(2);
constexpr auto kStallInterval = std::chrono::seconds(1);

Result<> AskToFlush(MicroVm& copy, AgentChannel& agent) {
  const Deadline deadline = After(kFlushTimeout);
  agent::Request request;
  request.mutable_flush();
  TRY(agent.Send(request, deadline));
  while (Clock::now() < deadline && !agent.AwaitAnswer(After(kStallInterval))) {
    if (const auto stall = TRY(copy.Regulate({}, deadline))) return Fail(stall->message());
  }
  const Result<agent::Response> response = agent.Receive(deadline);
  if (response && response->has_done()) return {};
  if (!response || response->error().code() != agent::Error::UNIMPLEMENTED) {
    const std::string why = response ? response->error().message() : response.error().message;
    return Error{"its agent did not write out its files: " + Printable(why), ECANCELED};
  }
  return Error{
      "it descends from a guest that an earlier Ramet booted, whose agent is too old for diffs and "
      "merges; start one from its image",
      ENOTSUP};
}

}  // namespace

Result<SnapshotRef> Flusher::Flush(const std::string& ns, const SnapshotRef& snapshot) const {
  if (HasOnlyDisks(*snapshot)) return snapshot;
  const Shape& shape = snapshot->metadata.shape();
  // Even on a full node: the copy is brief, and may let go of more memory than it takes.
  const Capacity::Reservation reservation = capacity_.Grant(capacity_.ShareOf(shape));
  DormantPool::Turn turn = dormant_.AwaitTurn(ns);
  const std::unique_ptr<MicroVm> copy = TRY(dormant_.Take());
  const std::shared_ptr<KeptDisks> kept = copy->disks();
  if (!kept) return Fail("the keeper has no hold of its disks");
  TRY(copy->Regulate({}, After(kFlushTimeout)));
  const Restored restored = TRY(copy->Restore(*snapshot));
  turn.reset();
  TRY(AskToFlush(*copy, *restored.agent));
  copy->Stop();
  Snapshot disks = TRY(kept->Read(shape));
  disks.metadata = snapshot->metadata;
  *disks.state.mutable_instant() = snapshot->state.instant();
  return std::make_shared<const Snapshot>(std::move(disks));
}

}  // namespace ramet::husk
