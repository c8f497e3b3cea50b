// A file as a listing shows it: with the names of its owners, and its attributes.
#pragma once

#include "lib/base/result.h"
#include "proto/agent.pb.h"

namespace ramet::guest {

// As E2B shows it, a link that leads somewhere has the mode and the full path of what is there.
Result<agent::Entry> DescribeFully(const std::string& path);

Result<> ReplaceAttributes(const std::string& path,
                           const google::protobuf::RepeatedPtrField<agent::Attribute>& attributes);

}  // namespace ramet::guest
