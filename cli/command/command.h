// What every command of kubectl-ramet has in common.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cli/client/cluster.h"
#include "lib/base/result.h"

namespace ramet::cli {

// A flag, or a positional argument if its name has no dash.
struct Option {
  // "-i,--stdin".
  const char* names;
  // The placeholder for its value in the help, such as "TIME".
  const char* value;
  const char* help;
  // A vector makes it repeatable.
  std::variant<bool*, std::optional<std::string>*, std::vector<std::string>*> target;
  // Applies only to a positional argument.
  bool required = true;
};

struct Usage {
  // "fork", or "branch list".
  const char* name;
  const char* summary;
  // Printed at the end of the help.
  const char* examples;
  std::vector<Option> options;
  // Takes all that follows "--".
  std::vector<std::string>* trailing = nullptr;
  // The exit code for an error, bad usage included.
  int failure_code = 1;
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
  // The options' targets point into this object, which parsing then fills in.
  virtual Usage Describe() = 0;
  // Returns the exit code.
  virtual Result<int> Run(const Globals& globals) = 0;
};

// A path by which this program can run itself.
std::string OwnProgram();

}  // namespace ramet::cli
