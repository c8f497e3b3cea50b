// What every command of kubectl-ramet has in common.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "lib/base/result.h"
#include "lib/base/time.h"
#include "lib/kube/client.h"

namespace ramet::cli {

extern const char* const kVersion;

// A flag, or a positional argument if its name has no dash.
struct Option {
  // "-i,--stdin".
  const char* names;
  // Stands for its value in the help.
  const char* value;
  const char* help;
  // A vector makes it repeatable.
  std::variant<bool*, std::optional<std::string>*, std::vector<std::string>*> target;
  // For a positional argument.
  bool required = true;
};

struct Usage {
  // "fork", or "branch list".
  const char* name;
  const char* summary;
  // Ends the help.
  const char* examples;
  std::vector<Option> options;
  // Takes all that follows "--".
  std::vector<std::string>* trailing = nullptr;
  // The exit code for an error, bad usage included.
  int failure_code = 1;
};

struct Cluster {
  kube::Client client;
  std::string ns;
};

// The flags that all commands take.
struct Globals {
  std::vector<Option> Options();
  Result<Cluster> Connect() const;

  std::optional<std::string> ns;
  std::optional<std::string> context;
  std::optional<std::string> kubeconfig;
  std::optional<std::string> output;
};

class Command {
 public:
  virtual ~Command() = default;
  // The options point into the command.
  virtual Usage Describe() = 0;
  // Returns the exit code.
  virtual Result<int> Run(const Globals& globals) = 0;
};

std::unique_ptr<Command> RunCommand();
std::unique_ptr<Command> ForkCommand();
std::unique_ptr<Command> KeepCommand();
std::unique_ptr<Command> ExecCommand();
std::unique_ptr<Command> CopyCommand();
std::unique_ptr<Command> LogsCommand();
std::unique_ptr<Command> PortForwardCommand();
std::unique_ptr<Command> TreeCommand();
std::unique_ptr<Command> TopCommand();
std::unique_ptr<Command> SuspendCommand();
std::unique_ptr<Command> ResumeCommand();
std::unique_ptr<Command> RollbackCommand();
std::unique_ptr<Command> BranchCreateCommand();
std::unique_ptr<Command> BranchListCommand();
std::unique_ptr<Command> BranchDiffCommand();
std::unique_ptr<Command> BranchPruneCommand();
std::unique_ptr<Command> BranchExportCommand();
std::unique_ptr<Command> BranchImportCommand();
std::unique_ptr<Command> DoctorCommand();
std::unique_ptr<Command> McpCommand();
std::unique_ptr<Command> CompletionCommand();
std::unique_ptr<Command> VersionCommand();

// What can come in place of the last of `words`, as kubectl's shell completion wants it.
std::string Complete(const std::vector<Usage>& usages, const std::vector<std::string>& words);

inline Option TimeoutOption(std::optional<std::string>& value) {
  value = "10m";
  return {"--timeout", "TIME", "Stop waiting after this long (10m); 0 never does", &value};
}
// When the wait that --timeout limits ends, if it begins now.
Result<Deadline> ParseDeadline(const std::optional<std::string>& text);
// The value of --timeout. Zero, which is also the result without the flag, means no limit.
Result<Clock::duration> ParseTimeout(const std::optional<std::string>& text);

// `what` is such as "a port".
Result<int> ParseNumber(std::string_view text, const char* what, int lowest, int highest);

// Splits "NAME=VALUE" at the first "=". `form` is what the error says it should look like.
Result<std::pair<std::string, std::string>> SplitAssignment(const char* flag,
                                                            const std::string& text,
                                                            const char* form = "NAME=VALUE");

}  // namespace ramet::cli
