// process.Process/StreamInput, whose body lasts as long as the input does.

#include <httplib.h>

#include "lib/http/connect.h"
#include "operator/gateway/exchange.h"
#include "operator/gateway/process.h"

namespace ramet::op {
namespace {

// Well within an agent's largest frame.
constexpr size_t kInputPieceBytes = size_t{1} << 20;

class InputStream {
 public:
  InputStream(const Exchange& exchange, const Target& target)
      : exchange_(exchange), target_(target) {}

  ConnectResult<> Take(std::string_view bytes) {
    envelopes_.Append(bytes);
    // As it came, as JSON, and decoded.
    if (const size_t needed = 3 * (pending_bytes_ += bytes.size()); needed > held_bytes_) {
      held_ = nullptr;
      held_ = ClientConnection::Current().Hold(held_bytes_ = 2 * needed);
      if (!held_) return ConnectError{"resource_exhausted", "the gateway has no memory to spare"};
    }
    while (const auto envelope = TRY(OrInvalid(envelopes_.Next(), "the request"))) {
      pending_bytes_ = bytes.size();
      TRY(ParseInputEvent(envelope->payload, input_));
      for (size_t at = 0; at < input_.data().size(); at += kInputPieceBytes)
        TRY(Send(input_.data().substr(at, kInputPieceBytes)));
    }
    return {};
  }

 private:
  ConnectResult<> Send(std::string data) {
    agent::Request request;
    request.mutable_input()->set_pid(input_.pid());
    request.mutable_input()->set_data(std::move(data));
    TRY(TRY(exchange_.StartCall(target_, std::move(request)))->Next([&] {
      return exchange_.ClientIsConnected();
    }));
    return {};
  }

  const Exchange& exchange_;
  const Target& target_;
  http::EnvelopeReader envelopes_;
  agent::Input input_;
  // At least what has come of the next envelope.
  size_t pending_bytes_ = 0;
  size_t held_bytes_ = 0;
  std::shared_ptr<void> held_;
};

}  // namespace

ConnectResult<> ServeInputStream(const Exchange& exchange) {
  const Target target = TRY(exchange.Authorize());
  ClientConnection::Current().AllowAnyBody();
  ClientConnection::Current().AllowPauses();
  InputStream stream(exchange, target);
  ConnectResult<> progress;
  const bool whole = exchange.reader != nullptr && !exchange.request.is_multipart_form_data() &&
                     (*exchange.reader)([&](const char* data, size_t size) {
                       return static_cast<bool>(progress = stream.Take({data, size}));
                     });
  if (progress && !whole) progress = Invalid("the body is malformed, or ended early");
  exchange.response.status = httplib::OK_200;
  exchange.response.set_content((progress ? http::EncodeEnvelope("{}") : "") + EncodeEnd(progress),
                                http::kConnectStreamType);
  return {};
}

}  // namespace ramet::op
