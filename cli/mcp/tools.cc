#include "cli/mcp/tools.h"

#include <csignal>
#include <nlohmann/json.hpp>
#include <sstream>

#include "cli/client/branch.h"
#include "cli/client/helper_connection.h"
#include "cli/client/sandbox.h"
#include "cli/guest/exec_session.h"
#include "cli/guest/output_capture.h"
#include "cli/mcp/changes.h"
#include "lib/base/process.h"
#include "lib/http/base64.h"

namespace ramet::cli::mcp {
namespace {

using kube::Json;
using kube::StringAt;

// A model's context is small.
constexpr size_t kMaxOutputBytes = size_t{32} << 10;
constexpr size_t kMaxFileBytes = size_t{1} << 20;
constexpr size_t kPieceBytes = size_t{256} << 10;
// Longer than each command's own wait.
constexpr std::chrono::minutes kCommandTimeout{11};

struct Call {
  const Toolbox& toolbox;
  const Json& arguments;
  const std::stop_token& stop;

  std::string Text(const char* name) const { return StringAt(arguments, {name}); }
  Result<GatewayClient> Open() const {
    return GatewayClient::Open(toolbox.cluster, Text("sandbox"));
  }

  // Runs another of this program's commands, with a flag for each of these arguments that is given,
  // and returns the names that it prints.
  Result<Json> RunSubcommand(std::vector<std::string> argv,
                             std::initializer_list<std::pair<const char*, const char*>> flags,
                             bool copies = true) const {
    for (const std::string& word : argv) {
      if (word.empty() || word.starts_with('-'))
        return Fail('"', Printable(word), "\" is not a name");
    }
    argv.insert(argv.begin(), OwnProgram());
    for (const auto& [argument, flag] : flags) {
      const Json& value = kube::At(arguments, {argument});
      if (!value.is_null())
        argv.push_back(Cat(flag, "=", value.is_string() ? StringAt(value, {}) : value.dump()));
    }
    argv.push_back("--namespace=" + toolbox.cluster.ns);
    if (toolbox.globals.context) argv.push_back("--context=" + *toolbox.globals.context);
    if (toolbox.globals.kubeconfig) argv.push_back("--kubeconfig=" + *toolbox.globals.kubeconfig);
    if (toolbox.inherit_secrets && copies) argv.emplace_back("--inherit-secrets");

    const Result<std::string> printed =
        RunProgram({.argv = std::move(argv)}, After(kCommandTimeout));
    if (!printed) {
      const std::string& said = printed.error().message;
      return Error{
          said.substr(said.find("error: ") == std::string::npos ? 0 : said.find("error: "))};
    }
    Json names = Json::array();
    std::istringstream lines(*printed);
    for (std::string line; std::getline(lines, line);) names.push_back(line);
    return names;
  }
};

Result<Json> Create(const Call& call) {
  const std::string name =
      call.arguments.contains("name") ? call.Text("name") : TRY(GenerateName("mcp"));
  TRY(call.RunSubcommand({"run", name},
                         {{"image", "--image"},
                          {"pool", "--pool"},
                          {"branch", "--branch"},
                          {"memory", "--memory"},
                          {"ttl", "--ttl"}},
                         /*copies=*/call.arguments.contains("branch")));
  return Json{{"sandbox", name}};
}

Result<Json> Fork(const Call& call) {
  const auto names =
      TRY(call.RunSubcommand({"fork", call.Text("sandbox")},
                             {{"name", "--name"}, {"count", "--replicas"}, {"ttl", "--ttl"}}));
  return Json{{"sandboxes", names}};
}

Result<Json> MakeBranch(const Call& call) {
  const auto names =
      TRY(call.RunSubcommand({"branch", "create", call.Text("sandbox")}, {{"name", "--name"}}));
  return Json{{"branch", names[0]}};
}

Result<Json> Rollback(const Call& call) {
  TRY(call.RunSubcommand({"rollback", call.Text("sandbox"), call.Text("branch")}, {},
                         /*copies=*/false));
  return call.arguments;
}

Result<Json> Diff(const Call& call) { return BoundedDiff(call.toolbox, call.arguments, call.stop); }
Result<Json> Merge(const Call& call) {
  return BoundedMerge(call.toolbox, call.arguments, call.stop);
}

Result<Json> Run(const Call& call) {
  const int64_t seconds = kube::IntegerAt(call.arguments, {"timeout_seconds"}, 120);
  if (seconds < 1 || seconds > 86400) return Fail("timeout_seconds must be from 1 to 86400");
  const GatewayClient gateway = TRY(call.Open());
  const auto capture = std::make_shared<OutputCapture>(kMaxOutputBytes);
  const auto session = std::make_shared<ExecSession>(
      ProcessSpec{.argv = {"sh", "-c", call.Text("command")}, .directory = call.Text("directory")},
      std::bind_front(&OutputCapture::Add, capture));
  const std::stop_callback on_stop(call.stop, [&] { session->OnSignal(SIGTERM); });
  return capture->ToJson(TRY(session->Run(gateway, std::chrono::seconds(seconds))));
}

Result<std::unique_ptr<HelperConnection>> OpenFile(const Call& call, agent::Errand::Kind kind) {
  agent::Errand request;
  request.set_kind(kind);
  request.set_path(call.Text("path"));
  return HelperConnection::Start(TRY(call.Open()), request);
}

Result<Json> ReadFile(const Call& call) {
  const std::unique_ptr<HelperConnection> file = TRY(OpenFile(call, agent::Errand::READ));
  std::string content;
  for (agent::Response response; !(response = TRY(file->Receive())).has_done();) {
    content += response.piece().data();
    if (content.size() > kMaxFileBytes)
      return Fail("it is over 1 MiB; run head, tail or grep for a part");
  }
  Json result;
  SetBytes(result, "content", content);
  return result;
}

Result<Json> WriteFile(const Call& call) {
  if (call.arguments.contains("content") == call.arguments.contains("contentBase64")) {
    return Fail("give one of content and contentBase64");
  }
  const std::string content =
      call.Text("content") +
      TRY(http::DecodeBase64(call.Text("contentBase64")).In("contentBase64"));
  const std::unique_ptr<HelperConnection> file = TRY(OpenFile(call, agent::Errand::WRITE));
  // If a piece can't be sent, the answer says why.
  for (size_t at = 0; at < content.size(); at += kPieceBytes) {
    agent::Piece piece;
    piece.set_data(content.substr(at, kPieceBytes));
    (void)file->Send(std::move(piece));
  }
  (void)file->SendEnd();
  TRY(file->Receive());
  return Json{{"bytes", content.size()}};
}

Result<Json> List(const Call& call) {
  const Cluster& cluster = call.toolbox.cluster;
  Json lists;
  for (const kube::Resource& kind : {kSandboxes, kBranches, kPools}) {
    Json& list = lists[std::string(kind.plural)] = Json::array();
    TRY(cluster.client.List({kind, cluster.ns}, [&](const Json& each) {
      list.push_back(
          {{"name", StringAt(each, {"metadata", "name"})}, {"state", DescribeState(each)}});
      if (const Json& source = kube::At(each, {"spec", "source"}); !source.is_null())
        list.back()["source"] = source;
    }));
  }
  return lists;
}

Result<Json> Delete(const Call& call) {
  if (call.arguments.size() != 1) return Fail("give one of sandbox and branch");
  const Cluster& cluster = call.toolbox.cluster;
  const std::string name = call.Text("sandbox") + call.Text("branch");
  // With no name, the request would delete the whole collection.
  if (name.empty()) return Fail("the name is empty");
  TRY(cluster.client.Delete(
      {call.arguments.contains("branch") ? kBranches : kSandboxes, cluster.ns, name}));
  return call.arguments;
}

struct Argument {
  const char* name;
  const char* description;
  bool required = false;
  const char* type = "string";
};

struct Tool {
  const char* name;
  const char* description;
  Result<Json> (*run)(const Call&);
  // "readOnlyHint", "destructiveHint", or null if it only adds.
  const char* hint;
  std::vector<Argument> arguments;
};

const Argument kSandbox{"sandbox", "A sandbox's name", true};
const Argument kPath{"path", "In the sandbox", true};
const Argument kPaths{"paths", "Only these absolute paths, and what is in them", false, "array"};
const Argument kName{"name", "For what is made; by default a random one"};
const Argument kTtl{"ttl", "End it after this long, such as 30m or 2h"};

const std::vector<Tool> kTools = {
    {"create",
     "Start a sandbox, which is a Linux VM, from one of image, pool and branch. One from an image "
     "has no network.",
     Create,
     nullptr,
     {kName,
      {"image", "An OCI image, such as python:3.12-slim"},
      {"pool", "A pool that list shows"},
      {"branch", "A checkpoint that list shows"},
      {"memory", "With image, such as 1Gi"},
      kTtl}},
    {"run",
     "Run a shell command in a sandbox, and get its exit code and the last 32 KiB of its output. "
     "What it leaves in the background runs on.",
     Run,
     "destructiveHint",
     {kSandbox,
      {"command", "For sh -c", true},
      {"directory", "To run it in"},
      {"timeout_seconds", "It is then ended, with code 124; by default 120", false, "integer"}}},
    {"read_file", "Read a file of up to 1 MiB.", ReadFile, "readOnlyHint", {kSandbox, kPath}},
    {"write_file",
     "Write or replace a file, and make its directories.",
     WriteFile,
     "destructiveHint",
     {kSandbox, kPath, {"content", "Text"}, {"contentBase64", "Or any bytes"}}},
    {"fork",
     "Copy a running sandbox, with its files, memory and processes, to try things side by side. It "
     "is quick, and the original runs on.",
     Fork,
     nullptr,
     {kSandbox,
      kName,
      {"count", "This many, as a group; deleting the group deletes them all", false, "integer"},
      kTtl}},
    {"diff",
     "List the files that a fork has added (A), changed (M) and removed (D) since it was forked, "
     "with the first 24 KiB of a patch.",
     Diff,
     "readOnlyHint",
     {kSandbox, {"from", "Compare with this sandbox or checkpoint instead"}, kPaths}},
    {"merge",
     "Give a sandbox the changes that its forks have made to files, merged by line with its own. "
     "Memory and processes are not merged. It writes all or nothing, and nothing if there is a "
     "conflict. rollback to undoBranch undoes it.",
     Merge,
     "destructiveHint",
     {{"sources", "The forks' names", true, "array"},
      {"into", "The sandbox to change", true},
      kPaths,
      {"resolution", "For conflicts: ours, theirs or markers"},
      {"dry_run", "Only show the plan", false, "boolean"},
      {"force", "Also replace files that are open for writing", false, "boolean"}}},
    {"branch",
     "Save a checkpoint of a sandbox, for rollback or create.",
     MakeBranch,
     nullptr,
     {kSandbox, kName}},
    {"rollback",
     "Return a sandbox to a checkpoint. All that it has done since is lost.",
     Rollback,
     "destructiveHint",
     {kSandbox, {"branch", "The checkpoint", true}}},
    {"list", "List the sandboxes, checkpoints (branches) and pools.", List, "readOnlyHint", {}},
    {"delete",
     "Delete a sandbox, a group or a checkpoint. Copies of it are unaffected.",
     Delete,
     "destructiveHint",
     {{"sandbox", "A sandbox's or a group's name"}, {"branch", "Or a checkpoint's"}}}};

auto Find(const std::string& name) {
  return std::ranges::find_if(kTools, [&](const Tool& tool) { return tool.name == name; });
}

// An array is one of strings.
bool HasType(const Json& value, std::string_view type) {
  if (type == "array") return value.is_array() && std::ranges::all_of(value, &Json::is_string);
  if (type == "boolean") return value.is_boolean();
  return type == "string" ? value.is_string() : value.is_number_integer();
}

Result<> Check(const Tool& tool, Json arguments) {
  for (const Argument& argument : tool.arguments) {
    const Json& value = kube::At(arguments, {argument.name});
    if (value.is_null() ? argument.required : !HasType(value, argument.type)) {
      return Fail("it needs the ", argument.type, " argument ", argument.name);
    }
    arguments.erase(argument.name);
  }
  if (!arguments.empty())
    return Fail("it has no argument ", Printable(arguments.begin().key(), 64));
  return {};
}

}  // namespace

Json Toolbox::Describe() {
  Json described;
  for (const Tool& tool : kTools) {
    Json schema{
        {"type", "object"}, {"properties", Json::object()}, {"additionalProperties", false}};
    for (const Argument& argument : tool.arguments) {
      schema["properties"][argument.name] = {{"type", argument.type},
                                             {"description", argument.description}};
      if (std::string_view(argument.type) == "array") {
        schema["properties"][argument.name]["items"] = {{"type", "string"}};
      }
      if (argument.required) schema["required"].push_back(argument.name);
    }
    Json hints{{"destructiveHint", false}};
    if (tool.hint != nullptr) hints[tool.hint] = true;
    described.push_back({{"name", tool.name},
                         {"description", tool.description},
                         {"inputSchema", schema},
                         {"annotations", hints}});
  }
  return described;
}

bool Toolbox::Has(const std::string& name) { return Find(name) != kTools.end(); }

Result<Json> Toolbox::Use(const std::string& name, const Json& arguments,
                          const std::stop_token& stop) const {
  // Models often send null for what they leave out.
  Json given = Json::object();
  for (const auto& [key, value] : arguments.items()) {
    if (!value.is_null()) given[key] = value;
  }
  TRY(Check(*Find(name), given));
  return Find(name)->run({*this, given, stop});
}

}  // namespace ramet::cli::mcp
