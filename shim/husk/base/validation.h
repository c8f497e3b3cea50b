// What a request must be before the node acts on it. The errors name the field.
#pragma once

#include "lib/base/result.h"
#include "proto/husk.pb.h"

namespace ramet::husk {

// Its namespace and id become a file's name.
Result<> Validate(const Size& size);
Result<> Validate(const Ref& ref);
Result<> Validate(const Shape& shape);
Result<> Validate(const StartRequest& request);
Result<> Validate(const MakeBranchRequest& request);
Result<> Validate(const KeepPoolRequest& request);
Result<> Validate(const SetPortsRequest& request);
Result<> Validate(const FetchVmRequest& request);
// Allows only requests about processes: the others would freeze or reset a guest.
Result<> Validate(const CallRequest& request);
Result<> Validate(const WriteUploadRequest& request);

}  // namespace ramet::husk
