// Serves proto/comparer.proto.
#pragma once

#include <memory>

namespace grpc {
class Service;
}

namespace ramet::husk {

class Node;

std::unique_ptr<grpc::Service> MakeComparer(Node& node);

}  // namespace ramet::husk
