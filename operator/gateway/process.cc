#include "operator/gateway/process.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>

#include "lib/http/base64.h"
#include "lib/http/connect.h"
#include "lib/kube/json.h"

namespace ramet::op {
namespace {

using kube::At;
using kube::Json;

template <typename T = std::monostate>
using Parsed = Result<T, Refusal>;

Refusal Invalid(std::string message) { return {"invalid_argument", std::move(message)}; }
Refusal Unimplemented(std::string_view what) {
  return {"unimplemented", Cat(what, " is not implemented")};
}

template <typename T>
Parsed<T> OrInvalid(Result<T> result, std::string_view what) {
  if (!result) return Invalid(Cat(what, ": ", result.error().message));
  return *std::move(result);
}

// An absent one is empty. System calls would cut it short at a NUL.
Parsed<std::string> Text(const Json& json, std::string_view what) {
  if (!json.is_null() && !json.is_string()) return Invalid(Cat(what, " must be a string"));
  std::string text = kube::StringAt(json, {});
  if (text.find('\0') != std::string::npos) return Invalid(Cat(what, " has a NUL character"));
  return text;
}

Parsed<uint32_t> Pid(const Json& body) {
  if (!At(body, {"process", "tag"}).is_null())
    return Unimplemented("choosing a process by its tag");
  const int64_t pid = kube::IntegerAt(body, {"process", "pid"});
  if (pid <= 0 || pid > INT32_MAX) return Invalid("process.pid must be a positive number");
  return static_cast<uint32_t>(pid);
}

Parsed<> ParseStart(const Json& body, const std::string& user, agent::Start& start) {
  if (!At(body, {"pty"}).is_null()) return Unimplemented("a terminal (pty)");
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

Parsed<> ParseInput(const Json& body, agent::Input& input) {
  if (!At(body, {"input", "pty"}).is_null()) return Unimplemented("a terminal (pty)");
  input.set_pid(TRY(Pid(body)));
  const std::string encoded = TRY(Text(At(body, {"input", "stdin"}), "input.stdin"));
  input.set_data(TRY(OrInvalid(http::DecodeBase64(encoded), "input.stdin")));
  return {};
}

// E2B's enum has the signals' own numbers, and JSON can give it by name or by number.
Parsed<uint32_t> SignalNumber(const Json& signal) {
  for (int number = 1; number <= SIGSYS; ++number) {
    if (kube::IntegerAt(signal, {}) == number ||
        kube::StringAt(signal, {}) == Cat("SIGNAL_SIG", sigabbrev_np(number))) {
      return static_cast<uint32_t>(number);
    }
  }
  return Invalid("signal must be one such as SIGNAL_SIGTERM");
}

Parsed<Json> ParseBody(std::string_view body, bool streaming) {
  std::optional<http::Envelope> envelope;
  if (streaming) {
    http::EnvelopeReader reader;
    reader.Append(body);
    envelope = TRY(OrInvalid(reader.Next(), "the request"));
    if (!envelope) return Invalid("the request must be one whole Connect envelope");
    body = envelope->payload;
  }
  Json json = TRY(OrInvalid(kube::ParseJson(body), "the request"));
  if (!json.is_object()) return Invalid("the request must be a JSON object");
  return json;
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

int HttpStatus(const Refusal& refusal) {
  // E2B's clients take 502 to mean that the sandbox isn't running.
  constexpr std::array<std::pair<std::string_view, int>, 7> kStatuses{{{"invalid_argument", 400},
                                                                       {"unauthenticated", 401},
                                                                       {"not_found", 404},
                                                                       {"resource_exhausted", 429},
                                                                       {"unimplemented", 501},
                                                                       {"unavailable", 502},
                                                                       {"deadline_exceeded", 504}}};
  for (const auto& [code, status] : kStatuses) {
    if (code == refusal.code) return status;
  }
  return 500;
}

std::string EncodeRefusal(const Refusal& refusal) {
  return kube::Serialize({{"code", refusal.code}, {"message", refusal.message}});
}

Refusal RefusalOf(const agent::Error& error) {
  std::string message = Printable(error.message());
  switch (error.code()) {
    case agent::Error::INVALID_ARGUMENT:
    case agent::Error::START_FAILED:
      return Invalid(std::move(message));
    case agent::Error::NOT_FOUND:
      return {"not_found", std::move(message)};
    case agent::Error::UNIMPLEMENTED:
      return {"unimplemented", std::move(message)};
    case agent::Error::RESOURCE_EXHAUSTED:
      return {"resource_exhausted", std::move(message)};
    default:
      return {"internal", std::move(message)};
  }
}

bool IsStreaming(std::string_view method) { return method == "Start" || method == "Connect"; }

Parsed<std::string> ParseUser(std::string_view ramet_user, std::string_view authorization) {
  constexpr std::string_view kBasic = "Basic ";
  std::string user(ramet_user);
  if (user.empty() && authorization.size() > kBasic.size() &&
      strncasecmp(authorization.data(), kBasic.data(), kBasic.size()) == 0) {
    user = TRY(OrInvalid(http::DecodeBase64(authorization.substr(kBasic.size())), "Authorization"));
    user.resize(std::min(user.size(), user.find(':')));
  }
  if (user.size() > 256 || !std::ranges::all_of(user, [](char c) { return c > ' ' && c <= '~'; })) {
    return Invalid("the user must be a name or a number, in ASCII without spaces");
  }
  return user;
}

Parsed<agent::Request> ParseRequest(std::string_view method, std::string_view body,
                                    const std::string& user) {
  constexpr std::array<std::string_view, 6> kMethods{"Start",     "Connect",    "List",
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
    TRY(ParseInput(json, *request.mutable_input()));
  } else if (method == "CloseStdin") {
    request.mutable_close_input()->set_pid(TRY(Pid(json)));
  } else {
    request.mutable_signal()->set_pid(TRY(Pid(json)));
    request.mutable_signal()->set_number(TRY(SignalNumber(At(json, {"signal"}))));
  }
  return request;
}

Parsed<std::string> EncodeResponse(const agent::Response& response, bool streaming) {
  if (response.has_error()) return RefusalOf(response.error());
  // Events hold only numbers and base64, so nothing in them needs escaping.
  if (streaming && response.has_started()) {
    return Cat(R"({"event":{"start":{"pid":)", response.started().pid(), "}}}");
  }
  if (const agent::Output& output = response.output(); streaming && response.has_output()) {
    return Cat(R"({"event":{"data":{")", output.has_err() ? "stderr" : "stdout", R"(":")",
               http::EncodeBase64(output.has_err() ? output.err() : output.out()), R"("}}})");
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
  return Refusal{"internal", "the guest's agent gave an answer that doesn't fit the request"};
}

}  // namespace ramet::op
