#include "shim/husk/rpc/authorize.h"

#include <grpc/grpc_security_constants.h>
#include <grpcpp/server_context.h>

#include <algorithm>

#include "lib/rpc/tls.h"

namespace ramet::husk {

grpc::Status Authorize(const grpc::ServerContext& context, const Result<>& checked,
                       Callers callers) {
  const auto names = context.auth_context()->FindPropertyValues(GRPC_PEER_DNS_PROPERTY_NAME);
  const auto is = [&](grpc::string_ref name) { return std::ranges::count(names, name) > 0; };
  if (!is(rpc::kOperatorName) && !(callers == Callers::kHusksToo && is(rpc::kHuskName))) {
    return {grpc::PERMISSION_DENIED, "the client's certificate is not ramet-operator's"};
  }
  return checked ? grpc::Status::OK : grpc::Status(grpc::INVALID_ARGUMENT, checked.error().message);
}

}  // namespace ramet::husk
