// The log, on standard error, and the audit log on standard output.
#pragma once

#include <string_view>

#include "lib/base/result.h"

namespace ramet::op {

void LogInfo(std::string_view text);
void LogWarning(std::string_view text);
void LogAudit(std::string_view line);
inline void LogError(const Error& error) { LogWarning(error.message); }

}  // namespace ramet::op
