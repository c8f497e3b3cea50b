// What a node's KVM must be able to do.
#pragma once

#include <functional>

#include "lib/base/fd.h"

namespace ramet::husk {

// Opens /dev/kvm. It fails, with what is wrong and what to do, unless that has every capability.
Result<Fd> OpenCapableKvm();

// Names each KVM_CAP_* that `has` denies. `release` is the kernel's, as uname gives it.
Result<> CheckCapabilities(const std::function<bool(int)>& has, std::string_view release);

}  // namespace ramet::husk
