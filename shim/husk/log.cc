#include "shim/husk/log.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

namespace ramet::husk {

void StartLog() { spdlog::set_default_logger(spdlog::stderr_logger_mt("husk")); }

void WriteLog(bool warning, const std::string& line) {
  spdlog::log(warning ? spdlog::level::warn : spdlog::level::info, line);
}

}  // namespace ramet::husk
