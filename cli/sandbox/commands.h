// The commands that create, change and list Sandbox objects.
#pragma once

#include "cli/command/command.h"

namespace ramet::cli {

std::unique_ptr<Command> RunCommand();
std::unique_ptr<Command> ForkCommand();
std::unique_ptr<Command> KeepCommand();
std::unique_ptr<Command> SuspendCommand();
std::unique_ptr<Command> ResumeCommand();
std::unique_ptr<Command> RollbackCommand();
std::unique_ptr<Command> RestartCommand();
std::unique_ptr<Command> TreeCommand();
std::unique_ptr<Command> TopCommand();
std::unique_ptr<Command> NetworkCommand();

}  // namespace ramet::cli
