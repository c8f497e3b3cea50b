// Who may call a husk.
#pragma once

#include "lib/base/result.h"

namespace grpc {
class ServerContext;
class Status;
}  // namespace grpc

namespace ramet::husk {

enum class Callers { kOperator, kHusksToo };

// `checked` is what validating the request gave.
grpc::Status Authorize(const grpc::ServerContext& context, const Result<>& checked = {},
                       Callers callers = Callers::kOperator);

}  // namespace ramet::husk
