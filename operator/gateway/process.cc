#include "operator/gateway/process.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>

#include "lib/http/base64.h"

namespace ramet::op {
namespace {

using kube::At;
using kube::Json;

constexpr size_t kLastWordsBytes = 4096;
// How the kernel, BusyBox, util-linux, iproute2, iptables and kmod put it.
constexpr std::array kSignsOfMissingModule{"No such device",
                                           "unknown filesystem type",
                                           "Unknown device type",
                                           "RTNETLINK answers: Operation not supported",
                                           "Protocol not supported",
                                           "loop device",
                                           "losetup",
                                           "/dev/net/tun",
                                           "/dev/fuse",
                                           "binfmt_misc",
                                           "insmod",
                                           "modprobe"};

ConnectResult<uint32_t> Pid(const Json& body) {
  if (!At(body, {"process", "tag"}).is_null())
    return Unimplemented("choosing a process by its tag");
  const int64_t pid = kube::IntegerAt(body, {"process", "pid"});
  if (pid <= 0 || pid > INT32_MAX) return Invalid("process.pid must be a positive number");
  return static_cast<uint32_t>(pid);
}

ConnectResult<agent::TerminalSize> ParseSize(const Json& body) {
  const int64_t columns = kube::IntegerAt(body, {"pty", "size", "cols"});
  const int64_t rows = kube::IntegerAt(body, {"pty", "size", "rows"});
  if (std::min(columns, rows) < 0 || std::max(columns, rows) > UINT16_MAX) {
    return Invalid("pty.size must have cols and rows from 0 to 65535");
  }
  agent::TerminalSize size;
  size.set_columns(columns);
  size.set_rows(rows);
  return size;
}

// E2B's SDKs send a whole command line as one argument, and Linux takes at most 128 KiB in each. So
// a longer one goes in pieces, which the shell joins.
void SplitLongScript(agent::Argv& argv) {
  constexpr size_t kMostBytes = (128 << 10) - 1;
  constexpr std::array<std::string_view, 3> kShell{"/bin/bash", "-l", "-c"};
  if (argv.args_size() != 4 || argv.args(3).size() <= kMostBytes ||
      !std::equal(kShell.begin(), kShell.end(), argv.args().begin())) {
    return;
  }
  const std::string script = argv.args(3);
  std::string joined;
  argv.add_args(argv.args(0));
  for (size_t at = 0, count = 0; at < script.size(); at += argv.args().rbegin()->size()) {
    size_t end = std::min(at + kMostBytes, script.size());
    // Each piece has to be UTF-8.
    while ((script[end] & 0xc0) == 0x80) --end;
    argv.add_args(script.substr(at, end - at));
    joined += Cat("${", ++count, "}");
  }
  argv.set_args(3, Cat("eval \"set --; ", joined, "\""));
}

ConnectResult<> ParseStart(const Json& body, const std::string& user, agent::Start& start) {
  if (!At(body, {"pty"}).is_null()) *start.mutable_terminal() = TRY(ParseSize(body));
  const Json& process = At(body, {"process"});
  const Json& args = At(process, {"args"});
  const Json& envs = At(process, {"envs"});
  if (!args.is_null() && !args.is_array()) return Invalid("process.args must be a list");
  if (!envs.is_null() && !envs.is_object()) return Invalid("process.envs must be an object");

  agent::ProcessConfig& config = *start.mutable_config();
  std::string program = TRY(Text(At(process, {"cmd"}), "process.cmd"));
  if (program.empty()) return Invalid("process.cmd is missing");
  config.mutable_argv()->add_args(std::move(program));
  for (const Json& arg : args) config.mutable_argv()->add_args(TRY(Text(arg, "an argument")));
  SplitLongScript(*config.mutable_argv());
  for (const auto& [name, value] : envs.items()) {
    if (name.empty() || name.find_first_of("=\0", 0, 2) != std::string::npos) {
      return Invalid(Cat("\"", Printable(name, 64), "\" can't be the name of a variable"));
    }
    agent::Variable& variable = *config.add_env();
    variable.set_name(name);
    variable.set_value(TRY(Text(value, Cat("the value of ", Printable(name, 64)))));
  }
  config.set_working_directory(TRY(Text(At(process, {"cwd"}), "process.cwd")));
  config.set_tag(TRY(Text(At(body, {"tag"}), "tag")));
  config.set_user(user);
  start.set_keep_input_open(At(body, {"stdin"}).is_null() || kube::BoolAt(body, {"stdin"}));
  return {};
}

ConnectResult<> ParseInput(const Json& body, agent::Input& input) {
  const char* field = At(body, {"input", "pty"}).is_null() ? "stdin" : "pty";
  const std::string encoded = TRY(Text(At(body, {"input", field}), Cat("input.", field)));
  input.set_data(TRY(OrInvalid(http::DecodeBase64(encoded), Cat("input.", field))));
  return {};
}

// E2B's enum has the signals' own numbers, and JSON can give it by name or by number.
ConnectResult<uint32_t> SignalNumber(const Json& signal) {
  for (int number = 1; number <= SIGSYS; ++number) {
    if (kube::IntegerAt(signal, {}) == number ||
        kube::StringAt(signal, {}) == Cat("SIGNAL_SIG", sigabbrev_np(number))) {
      return static_cast<uint32_t>(number);
    }
  }
  return Invalid("signal must be one such as SIGNAL_SIGTERM");
}

Json EncodeProcess(const agent::ProcessList::Entry& entry) {
  const agent::ProcessConfig& config = entry.config();
  const auto& argv = config.argv().args();
  Json encoded{{"cmd", argv.empty() ? "" : argv[0]}, {"args", Json::array()}};
  for (int i = 1; i < argv.size(); ++i) encoded["args"].push_back(argv[i]);
  encoded["envs"] = Json::object();
  for (const agent::Variable& variable : config.env()) {
    encoded["envs"][variable.name()] = variable.value();
  }
  if (!config.working_directory().empty()) encoded["cwd"] = config.working_directory();
  Json process{{"pid", entry.pid()}, {"config", std::move(encoded)}};
  if (!config.tag().empty()) process["tag"] = config.tag();
  return process;
}

}  // namespace

bool IsStreaming(std::string_view method) { return method == "Start" || method == "Connect"; }

ConnectResult<agent::Request> ParseRequest(std::string_view method, std::string_view body,
                                           const std::string& user) {
  constexpr std::array<std::string_view, 7> kMethods{"Update",    "Start",      "Connect",   "List",
                                                     "SendInput", "CloseStdin", "SendSignal"};
  if (std::ranges::count(kMethods, method) == 0) {
    return Unimplemented(Cat("process.Process/", Printable(method, 64)));
  }
  const Json json = TRY(ParseBody(body, IsStreaming(method)));
  agent::Request request;
  if (method == "Start") {
    TRY(ParseStart(json, user, *request.mutable_start()));
  } else if (method == "Connect") {
    request.mutable_attach()->set_pid(TRY(Pid(json)));
  } else if (method == "List") {
    request.mutable_list();
  } else if (method == "SendInput") {
    request.mutable_input()->set_pid(TRY(Pid(json)));
    TRY(ParseInput(json, *request.mutable_input()));
  } else if (method == "Update") {
    request.mutable_resize()->set_pid(TRY(Pid(json)));
    *request.mutable_resize()->mutable_size() = TRY(ParseSize(json));
  } else if (method == "CloseStdin") {
    request.mutable_close_input()->set_pid(TRY(Pid(json)));
  } else {
    request.mutable_signal()->set_pid(TRY(Pid(json)));
    request.mutable_signal()->set_number(TRY(SignalNumber(At(json, {"signal"}))));
  }
  return request;
}

ConnectResult<> ParseInputEvent(std::string_view payload, agent::Input& input) {
  const Json json = TRY(ParseBody(payload, /*streaming=*/false));
  input.clear_data();
  if (input.pid() != 0) return ParseInput(At(json, {"data"}), input);
  input.set_pid(TRY(Pid(At(json, {"start"}))));
  return {};
}

ConnectResult<std::string> EncodeResponse(const agent::Response& response, bool streaming) {
  if (response.has_error()) return ToConnectError(response.error());
  // Events hold only numbers and base64, so nothing in them needs escaping.
  if (streaming && response.has_started()) {
    return Cat(R"({"event":{"start":{"pid":)", response.started().pid(), "}}}");
  }
  if (const agent::Output& output = response.output(); streaming && response.has_output()) {
    const auto event = [](const char* stream, const std::string& bytes) {
      return Cat(R"({"event":{"data":{")", stream, R"(":")", http::EncodeBase64(bytes), R"("}}})");
    };
    if (output.has_terminal()) return event("pty", output.terminal());
    return output.has_err() ? event("stderr", output.err()) : event("stdout", output.out());
  }
  if (const agent::Exited& end = response.exited(); streaming && response.has_exited()) {
    return Cat(R"({"event":{"end":{"exitCode":)", end.code(), R"(,"exited":)",
               end.signal() == 0 ? Cat(R"(true,"status":"exit status )", end.code())
                                 : Cat(R"(false,"status":"signal )", end.signal()),
               R"("}}})");
  }
  if (!streaming && response.has_done()) return std::string("{}");
  if (!streaming && response.has_processes()) {
    Json processes = Json::array();
    for (const auto& entry : response.processes().entries()) {
      processes.push_back(EncodeProcess(entry));
    }
    return kube::Serialize({{"processes", std::move(processes)}});
  }
  return UnexpectedResponse();
}

std::optional<agent::Response> MissingModules::Explain(const agent::Response& response) {
  const agent::Output& output = response.output();
  if (output.has_err() || output.has_terminal()) {
    on_terminal_ = output.has_terminal();
    tail_ += on_terminal_ ? output.terminal() : output.err();
    tail_.erase(0, tail_.size() - std::min(tail_.size(), kLastWordsBytes));
  }
  const auto was_said = [&](const char* words) { return tail_.find(words) != std::string::npos; };
  if (response.exited().code() == 0 || std::ranges::none_of(kSignsOfMissingModule, was_said)) {
    return std::nullopt;
  }
  const std::string text =
      "ramet: release 0.1.0 booted this guest, so its kernel has no modules, as for overlayfs, "
      "FUSE, loop, bridges, tun or nftables. Start a new Sandbox from its image.";
  agent::Response note;
  if (on_terminal_) {
    note.mutable_output()->set_terminal(text + "\r\n");
  } else {
    note.mutable_output()->set_err(text + "\n");
  }
  return note;
}

}  // namespace ramet::op
