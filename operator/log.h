// The log, on standard error.
#pragma once

#include <string_view>

namespace ramet::op {

void LogInfo(std::string_view text);
void LogWarning(std::string_view text);

}  // namespace ramet::op
