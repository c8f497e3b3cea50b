#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cli/changes/client.h"
#include "cli/changes/commands.h"
#include "cli/changes/printer.h"
#include "cli/command/output.h"

namespace ramet::cli {
namespace {

constexpr const char* kDiffExamples = R"(  # What a fork has changed since it was forked
  kubectl ramet diff try-0 --stat

  # From one sandbox or Branch to another, in one directory
  kubectl ramet diff branch/good try-0 -- /app

  # Into a checkout of /app
  kubectl ramet diff try-0 --binary -- /app | git apply -p2

It compares files, and never memory. After an error the exit code is 2.)";

class DiffFilesCommand : public Command {
 public:
  Usage Describe() override {
    return {"diff",
            "Show the files that a fork has changed",
            kDiffExamples,
            {{"FORK", "", "A sandbox, or with OTHER also a Branch", &first_},
             {"OTHER", "", "Show the changes from FORK to this one instead", &second_, false},
             {"--stat", "", "Count the lines of each file", &stat_},
             {"--name-status", "", "Only A, M, D or T, and the path", &name_status_},
             {"--name-only", "", "Only the paths", &name_only_},
             {"--binary", "", "Put binary files of up to 16 MiB in the patch", &binary_},
             {"--exit-code", "", "Exit with 1 if anything differs", &exit_code_},
             {"--color", "WHEN", "always, never, or auto: on a terminal", &colour_}},
            &paths_,
            /*failure_code=*/2};
  }

  Result<int> Run(const Globals& globals) override {
    const std::unique_ptr<Printer> printer = TRY(ChoosePrinter(globals));
    std::vector names{first_.value_or("")};
    if (second_) names.push_back(*second_);
    bool differs = false;
    const Cluster cluster = TRY(globals.Connect());
    const kube::Json body{{"paths", paths_}, {"detail", printer->detail()}};
    TRY(DiffFiles(cluster, names, body, [&](const kube::Json& event) {
      differs = true;
      return printer->Take(event);
    }));
    TRY(printer->Finish());
    return exit_code_ && differs ? 1 : 0;
  }

 private:
  Result<std::unique_ptr<Printer>> ChoosePrinter(const Globals& globals) const {
    const std::array forms{stat_, name_status_, name_only_, binary_, globals.output.has_value()};
    if (std::ranges::count(forms, true) > 1) {
      return Fail("give at most one of --stat, --name-status, --name-only, --binary and -o");
    }
    const std::string when = colour_.value_or("auto");
    if (when != "auto" && when != "always" && when != "never") {
      return Fail("--color \"", Printable(when), "\": it takes always, never or auto");
    }
    Look look{.terminal = isatty(STDOUT_FILENO) == 1};
    look.colour = when == "always" || (when == "auto" && look.terminal && !getenv("NO_COLOR"));
    const Print print = std::bind_front(Write, STDOUT_FILENO);
    if (globals.output) return DocumentPrinter(print, *globals.output);
    if (name_status_ || name_only_) return NamePrinter(print, name_status_);
    return stat_ ? StatPrinter(print, look) : PatchPrinter(print, look, binary_);
  }

  std::optional<std::string> first_;
  std::optional<std::string> second_;
  std::vector<std::string> paths_;
  bool stat_ = false;
  bool name_status_ = false;
  bool name_only_ = false;
  bool binary_ = false;
  bool exit_code_ = false;
  std::optional<std::string> colour_;
};

}  // namespace

std::unique_ptr<Command> DiffCommand() { return std::make_unique<DiffFilesCommand>(); }

}  // namespace ramet::cli
