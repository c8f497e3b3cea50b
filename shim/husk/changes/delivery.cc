#include "shim/husk/changes/delivery.h"

#include "lib/base/frame.h"
#include "lib/base/random.h"

namespace ramet::husk {
namespace {

// For each piece and answer. Some wait for the guest's disk.
constexpr auto kGuestPatience = std::chrono::minutes(10);
constexpr auto kClearingTimeout = std::chrono::seconds(30);

Result<> Tell(const Fd& agent, const agent::Request& request) {
  return SendFrame(agent.get(), request.SerializeAsString(), After(kGuestPatience));
}

Result<agent::Response> Hear(const Fd& agent, Clock::duration patience = kGuestPatience) {
  return ReceiveMessage<agent::Response>(agent.get(), kMaxAgentFrameBytes, After(patience))
      .In("lost the guest's agent");
}

Error Objection(const agent::Response& response) {
  return {Printable(response.error().message()),
          response.error().code() == agent::Error::DISK_FULL ? ENOSPC : 0};
}

}  // namespace

Result<Delivery> Delivery::Begin(std::shared_ptr<Guest> target, const CompareRequest& request,
                                 bool secrets) {
  Delivery delivery;
  delivery.id_ = Hex(TRY(RandomBytes(16)));
  agent::Request errand;
  errand.mutable_errand()->set_kind(agent::Errand::STAGE);
  errand.mutable_errand()->set_user("0");
  errand.mutable_errand()->set_other(delivery.id_);
  delivery.slot_ = TRY(target->AdmitCall(errand));
  delivery.helper_ = TRY(target->ConnectToAgent(request.has_wake() ? &request.wake() : nullptr));
  TRY(Tell(delivery.helper_, errand));
  TRY(delivery.AwaitHelper());
  if (secrets) TRY(target->AdmitSecrets());
  delivery.target_ = std::move(target);
  return delivery;
}

Result<> Delivery::AwaitHelper() {
  const agent::Response response = TRY(Hear(helper_));
  return response.has_started() ? Result<>() : Objection(response);
}

Result<> Delivery::Send(const agent::Piece& piece) {
  agent::Request request;
  *request.mutable_piece() = piece;
  // It speaks before the end only to say why it takes no more.
  const bool interrupted = !!Poll(helper_.get(), POLLIN, Clock::now());
  const Result<> sent =
      interrupted ? Fail("its helper has answered too soon") : Tell(helper_, request);
  if (!sent && sent.error().code != ETIMEDOUT) TRY(AwaitHelper());
  return sent;
}

Result<> Delivery::Commit(bool force) {
  const Fd agent = TRY(target_->ConnectToAgent());
  agent::Request request;
  request.mutable_commit()->set_id(id_);
  request.mutable_commit()->set_force(force);
  TRY(Tell(agent, request));
  const Result<agent::Response> response = Hear(agent);
  if (!response) return Error{response.error().message, kOutcomeUnknown};

  // The helper clears up in any case, but the user may look at once.
  request.mutable_piece()->mutable_end();
  if (Tell(helper_, request)) (void)Hear(helper_, kClearingTimeout);
  if (response->has_done()) return {};
  Error error = Objection(*response);
  if (response->error().code() == agent::Error::INTERNAL) error.code = kOutcomeUnknown;
  return error;
}

}  // namespace ramet::husk
