#pragma once

#include "cli/command/command.h"

namespace ramet::cli {

std::unique_ptr<Command> BuildCommand();

}  // namespace ramet::cli
