// kubectl-ramet, which kubectl runs as `kubectl ramet`.
#include <fcntl.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <span>

#include "cli/branch/commands.h"
#include "cli/build/commands.h"
#include "cli/changes/commands.h"
#include "cli/command/command.h"
#include "cli/command/output.h"
#include "cli/commands.h"
#include "cli/guest/commands.h"
#include "cli/sandbox/commands.h"
#include "lib/base/limits.h"

namespace ramet::cli {
namespace {

// Values are taken as they are: CLI11's own conversions split "[a,b]" and drop "".
void Bind(CLI::App& app, const Option& option) {
  if (bool* const* flag = std::get_if<bool*>(&option.target)) {
    app.add_flag(option.names, **flag, std::string(option.help));
    return;
  }
  const CLI::callback_t store = [target = option.target](const CLI::results_t& values) {
    if (const auto* list = std::get_if<std::vector<std::string>*>(&target)) {
      **list = values;
    } else {
      *std::get<std::optional<std::string>*>(target) = values.back();
    }
    return true;
  };
  CLI::Option* added = app.add_option(option.names, store, option.help);
  added->type_name(option.value)->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  if (option.names[0] == '-') return;
  added->required(option.required);
  if (std::holds_alternative<std::vector<std::string>*>(option.target)) added->allow_extra_args();
}

struct Entry {
  std::unique_ptr<Command> command;
  Usage usage;
  CLI::App* parser;
};

Entry Register(CLI::App& app, std::unique_ptr<Command> command, Globals& globals) {
  Usage usage = command->Describe();
  const std::string name = usage.name;
  const size_t space = name.find(' ');
  CLI::App& parent = space == std::string::npos ? app : *app.get_subcommand(name.substr(0, space));
  CLI::App* parser = parent.add_subcommand(name.substr(space + 1), usage.summary);
  parser->footer(Cat("Examples:\n", usage.examples));
  for (const Option& option : usage.options) Bind(*parser, option);
  for (const Option& option : globals.Options()) Bind(*parser, option);
  return {std::move(command), std::move(usage), parser};
}

// The API and the gateway speak JSON, which can't carry other bytes.
Result<> CheckText(const std::vector<std::string>& arguments) {
  for (const std::string& argument : arguments) {
    if (kube::IsUtf8(argument)) continue;
    return Fail("the argument \"", Printable(argument), "\" is not UTF-8");
  }
  return {};
}

// Returns the arguments in reverse, as CLI11 wants them, and makes it read them as kubectl does.
// It would take "-n=a" for the namespace "=a", and give "--name=" the next argument as its value.
std::vector<std::string> ForParser(std::span<const std::string> arguments) {
  std::vector<std::string> words;
  for (const std::string& argument : arguments) {
    const size_t equals = argument.find('=');
    if (argument.starts_with('-') && (equals == 2 || equals == argument.size() - 1)) {
      words.push_back(argument.substr(0, equals));
      words.push_back(argument.substr(equals + 1));
    } else {
      words.push_back(words.empty() && argument == "help" ? "--help" : argument);
    }
  }
  return {words.rbegin(), words.rend()};
}

Result<int> Run(const Entry& entry, const Globals& globals,
                const std::vector<std::string>& unexpected, std::vector<std::string> trailing) {
  const std::string see = Cat("; see `kubectl ramet ", entry.usage.name, " --help`");
  if (!unexpected.empty()) {
    const std::string word = Printable(unexpected[0]);
    if (word.starts_with('-')) return Fail("unknown flag ", word, see);
    const char* hint = entry.usage.trailing != nullptr ? "; put -- before the command" : "";
    return Fail("unexpected argument \"", word, '"', hint, see);
  }
  if (entry.usage.trailing != nullptr) {
    *entry.usage.trailing = std::move(trailing);
  } else if (!trailing.empty()) {
    return Fail(entry.usage.name, " takes nothing after --", see);
  }
  if (globals.output && globals.output != "json" && globals.output != "yaml") {
    return Fail("-o \"", Printable(*globals.output), "\": the formats are json and yaml");
  }
  return entry.command->Run(globals);
}

int Main(const std::vector<std::string>& arguments) {
  CLI::App app("Forks running microVMs, and runs commands in them.", "kubectl ramet");
  app.allow_extras()->require_subcommand(0, 1);
  app.get_formatter()->column_width(36);
  Globals globals;
  for (const Option& option : globals.Options()) Bind(app, option);
  std::vector<Entry> entries;
  CLI::App* branch = app.add_subcommand("branch", "Make, compare, prune and move checkpoints");
  for (const Option& option : globals.Options()) Bind(*branch, option);
  for (const auto make :
       {RunCommand,          ForkCommand,         KeepCommand,        ExecCommand,
        CopyCommand,         LogsCommand,         PortForwardCommand, TreeCommand,
        TopCommand,          NetworkCommand,      SuspendCommand,     ResumeCommand,
        RollbackCommand,     RestartCommand,      DiffCommand,        MergeCommand,
        BranchCreateCommand, BranchListCommand,   BranchDiffCommand,  BranchPruneCommand,
        BranchExportCommand, BranchImportCommand, BuildCommand,       DoctorCommand,
        McpCommand,          CompletionCommand,   VersionCommand}) {
    entries.push_back(Register(app, make(), globals));
  }
  app.footer("`kubectl ramet COMMAND --help` has a command's flags, and examples.");
  if (!arguments.empty() && arguments[0] == "__complete") {
    std::vector<Usage> usages;
    for (const Entry& entry : entries) usages.push_back(entry.usage);
    std::cout << Complete(usages, {arguments.begin() + 1, arguments.end()});
    return 0;
  }

  const auto dashes = std::ranges::find(arguments, "--");
  const std::vector trailing(dashes + (dashes == arguments.end() ? 0 : 1), arguments.end());
  Result<> parsed = CheckText(arguments);
  try {
    app.parse(ForParser({arguments.begin(), dashes}));
  } catch (const CLI::CallForHelp& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    parsed = Fail(error.what(), "; see --help");
  }

  const std::vector<std::string> unexpected = app.remaining(/*recurse=*/true);
  for (const Entry& entry : entries) {
    if (!entry.parser->parsed()) continue;
    const Result<int> code = parsed ? Run(entry, globals, unexpected, trailing) : parsed.error();
    if (!code) PrintToStderr("error: " + code.error().message);
    return code ? *code : entry.usage.failure_code;
  }
  if (!unexpected.empty())
    PrintToStderr(Cat("error: unknown command \"", Printable(unexpected[0]), "\"\n"));
  PrintToStderr(app.help());
  return 1;
}

}  // namespace
}  // namespace ramet::cli

int main(int argc, char** argv) {
  // If a standard descriptor is closed, a connection to the API server must not take its number.
  for (int fd = 0; fd <= 2; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  // For a connection to each of a group's children, and several for each forwarded one.
  (void)ramet::AllowAllDescriptors();
  const int code = ramet::cli::Main({argv + 1, argv + argc});
  std::cout.flush();
  // exec leaves threads that are blocked on the standard descriptors.
  std::_Exit(code);
}
