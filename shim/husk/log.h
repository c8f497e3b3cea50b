// The husk's log. It keeps spdlog's headers to one source file.
#pragma once

#include "lib/base/strings.h"

namespace ramet::husk {

void StartLog();
void WriteLog(bool warning, const std::string& line);

template <typename... Parts>
void LogInfo(const Parts&... parts) {
  WriteLog(false, Cat(parts...));
}

template <typename... Parts>
void LogWarning(const Parts&... parts) {
  WriteLog(true, Cat(parts...));
}

}  // namespace ramet::husk
