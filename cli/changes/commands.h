// The commands that compare and merge files.
#pragma once

#include "cli/command/command.h"

namespace ramet::cli {

std::unique_ptr<Command> DiffCommand();
std::unique_ptr<Command> MergeCommand();

}  // namespace ramet::cli
