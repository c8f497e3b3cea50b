#pragma once

#include <functional>
#include <string>

#include "lib/base/result.h"

namespace ramet::husk {

class Node;
class Uploads;

// Serves proto/husk.proto for as long as the process lives, and returns only if it can't.
// `tls_directory` has ca.crt, tls.crt and tls.key. `listening` runs once the port is open.
Result<> Serve(Node& node, Uploads& uploads, const std::string& address,
               const std::string& tls_directory, const std::function<Result<>()>& listening);

}  // namespace ramet::husk
