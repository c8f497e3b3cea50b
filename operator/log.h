// The log, on standard error.
#pragma once

#include <string_view>

#include "lib/base/result.h"

namespace ramet::op {

void LogInfo(std::string_view text);
void LogWarning(std::string_view text);
inline void LogError(const Error& error) { LogWarning(error.message); }

}  // namespace ramet::op
