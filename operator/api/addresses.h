#pragma once

#include <string>
#include <vector>

#include "lib/kube/json.h"

namespace ramet::op {

// Appends the IPv4 addresses and ranges among `given`, which is one string or a list of them.
// Guests have no IPv6.
void AppendIpv4(const kube::Json& given, std::vector<std::string>& ranges);

}  // namespace ramet::op
