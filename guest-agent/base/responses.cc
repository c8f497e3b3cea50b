#include "guest-agent/base/responses.h"

namespace ramet::guest {
namespace {

constexpr size_t kMaxMessageBytes = 2048;

agent::Error::Code CodeOf(const Error& error) {
  switch (error.code) {
    case ENOENT:
    case ESRCH:
      return agent::Error::NOT_FOUND;
    case EAGAIN:
    case EMFILE:
    case ENFILE:
    case ENOBUFS:
    case ENOMEM:
      return agent::Error::RESOURCE_EXHAUSTED;
    case EEXIST:
      return agent::Error::ALREADY_EXISTS;
    case ENOSPC:
      return agent::Error::DISK_FULL;
    case ENOSYS:
      return agent::Error::UNIMPLEMENTED;
    case ECANCELED:
      return agent::Error::REFUSED;
    case EIO:
      return agent::Error::INTERNAL;
    default:
      return agent::Error::INVALID_ARGUMENT;
  }
}

}  // namespace

agent::Response DoneResponse() {
  agent::Response response;
  response.mutable_done();
  return response;
}

agent::Response ErrorResponse(agent::Error::Code code, std::string_view message) {
  agent::Response response;
  response.mutable_error()->set_code(code);
  response.mutable_error()->set_message(Printable(message, kMaxMessageBytes));
  return response;
}

agent::Response ErrorResponse(const Error& error) {
  return ErrorResponse(CodeOf(error), error.message);
}

}  // namespace ramet::guest
