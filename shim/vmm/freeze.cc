#include "shim/vmm/freeze.h"

#include "lib/base/frame.h"
#include "proto/agent.pb.h"

namespace ramet::vmm {
namespace {

// How long after its own timeout the agent may still answer.
constexpr auto kGrace = std::chrono::seconds(5);

}  // namespace

Result<> Freezer::Freeze(std::chrono::milliseconds timeout) {
  const Deadline deadline = After(timeout + kGrace);
  agent::Request request;
  request.mutable_freeze()->set_timeout_ms(timeout.count());
  TRY(SendFrame(agent_.get(), request.SerializeAsString(), deadline));
  const auto response = TRY(ReceiveMessage<agent::Response>(agent_.get(), 4096, deadline)
                                .In("the guest did not answer the request to freeze"));
  if (response.has_done()) return {};
  return Fail("the guest did not freeze: ", Printable(response.error().message()));
}

void Freezer::Thaw() {
  if (!agent_) return;
  // Also after a failure, for a guest that gets round to freezing late.
  agent::Request request;
  request.mutable_thaw();
  (void)SendFrame(agent_.get(), request.SerializeAsString(), After(kGrace));
  agent_ = Fd();
}

}  // namespace ramet::vmm
