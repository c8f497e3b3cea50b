#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/foreground.h"
#include "cli/output.h"
#include "cli/sandbox.h"

namespace ramet::cli {
namespace {

// As with env(1) and `docker run`.
constexpr int kRametFailed = 125;

constexpr const char* kExamples =
    R"(  # The command follows "--". No shell is involved unless you name one
  kubectl ramet exec agent -- ls -l /
  kubectl ramet exec agent --timeout 5m --workdir /src -- sh -c 'make && make test'

  # Copy a folder in
  tar c src | kubectl ramet exec agent -i -- tar x -C /

  # Leave a server running
  kubectl ramet exec agent --detach -- python3 -m http.server

It exits with the command's code, or 124 after --timeout, or 125 if Ramet failed.)";

class Exec : public Command {
 public:
  Usage Describe() override {
    return {
        .name = "exec",
        .summary = "Run a command in a sandbox",
        .examples = kExamples,
        .options =
            {
                {"NAME", "", "The sandbox; the command follows, after --", &name_},
                {"-i,--stdin", "", "Pass standard input to the command", &spec_.takes_input},
                {"--timeout", "TIME", "End it and its children after this long, such as 30s",
                 &timeout_},
                {"-w,--workdir", "DIRECTORY", "By default the image's", &directory_},
                {"-e,--env", "NAME=VALUE", "A variable for this command; repeatable", &env_},
                {"-u,--user", "USER[:GROUP]", "By name or number; by default the image's", &user_},
                {"-d,--detach", "", "Leave it running, and print its process ID", &detach_},
            },
        .trailing = &spec_.argv,
        .failure_code = kRametFailed,
    };
  }

  Result<int> Run(const Globals& globals) override {
    const std::string name = SandboxName(name_.value_or(""));
    if (spec_.argv.empty()) {
      return Fail("there is no command; try `kubectl ramet exec ", Printable(name), " -- ls /`");
    }
    if (detach_ && (spec_.takes_input || timeout_)) {
      return Fail("--detach doesn't stay to pass on input or keep time; drop -i and --timeout");
    }
    if (globals.output && !detach_) {
      return Fail("-o goes with --detach; otherwise the output is the command's own");
    }
    const Clock::duration timeout = TRY(ParseTimeout(timeout_));
    for (const std::string& text : env_) {
      const auto [variable, value] = TRY(SplitAssignment("--env", text));
      spec_.env[variable] = value;
    }
    spec_.directory = directory_.value_or("");
    spec_.user = user_.value_or("");

    const Gateway gateway = TRY(Gateway::Open(TRY(globals.Connect()), name));
    if (!detach_) return RunInForeground(gateway, spec_, timeout);
    const int64_t pid = TRY(Detach(gateway));
    TRY(Write(STDOUT_FILENO, globals.output
                                 ? Render({{"sandbox", name}, {"pid", pid}}, *globals.output)
                                 : Cat(pid, '\n')));
    return 0;
  }

 private:
  // A process outlives the stream that started it.
  Result<int64_t> Detach(const Gateway& gateway) const {
    std::optional<int64_t> started;
    const ProcessHooks hooks{
        .on_start = [&](int64_t pid) -> Result<> {
          started = pid;
          return Fail("detached");
        },
        .on_output = [](int, std::string_view) { return Result<>(); },
    };
    const Result<int> end = gateway.Run(spec_, hooks);
    if (started) return *started;
    return end ? Fail("the gateway did not name the process") : end.error();
  }

  std::optional<std::string> name_;
  ProcessSpec spec_;
  std::optional<std::string> timeout_;
  std::optional<std::string> directory_;
  std::vector<std::string> env_;
  std::optional<std::string> user_;
  bool detach_ = false;
};

}  // namespace

std::unique_ptr<Command> ExecCommand() { return std::make_unique<Exec>(); }

}  // namespace ramet::cli
