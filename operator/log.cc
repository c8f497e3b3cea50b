#include "operator/log.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

namespace ramet::op {
namespace {

spdlog::logger& Logger() {
  static const auto logger = spdlog::stderr_logger_mt("operator");
  return *logger;
}

}  // namespace

void LogInfo(std::string_view text) { Logger().info(text); }
void LogWarning(std::string_view text) { Logger().warn(text); }

void LogAudit(std::string_view line) {
  static const auto logger = [] {
    auto plain = spdlog::stdout_logger_mt("audit");
    plain->set_pattern("%v");
    return plain;
  }();
  logger->info(line);
}

}  // namespace ramet::op
