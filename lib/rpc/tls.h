// Mutual TLS between the operator and husks. A directory has ca.crt, tls.crt and tls.key, which are
// read again every few seconds, so that certificates rotate with no restart.
#pragma once

#include <memory>
#include <string>

#include "lib/base/result.h"

namespace grpc {
class Channel;
class ServerCredentials;
}  // namespace grpc

namespace ramet::rpc {

// The DNS names in their certificates.
inline constexpr const char* kHuskName = "ramet-husk";
inline constexpr const char* kOperatorName = "ramet-operator";

// gRPC only logs a file that it can't read.
Result<> CheckTlsDirectory(const std::string& directory);

// They require a client's certificate.
std::shared_ptr<grpc::ServerCredentials> ServerCredentials(const std::string& directory);

std::shared_ptr<grpc::Channel> DialHusk(const std::string& address, const std::string& directory);

}  // namespace ramet::rpc
