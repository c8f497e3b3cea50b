// E2B's description of a template as a TemplateBuild's.

#include <nlohmann/json.hpp>

#include "operator/gateway/e2b/templates.h"

namespace ramet::op::e2b {
namespace {

using kube::At;
using kube::Json;
using kube::StringAt;

constexpr const char* kLogin = "user";

Argv InLoginShell(const std::string& script) {
  return script.empty() ? Argv() : Argv{"/bin/bash", "-l", "-c", script};
}

// To E2B a backslash is special only before a dollar sign.
std::string KeepBackslashes(std::string_view text) {
  std::string kept;
  for (size_t i = 0; i < text.size(); ++i) {
    kept += text[i];
    if (text[i] == '\\' && !text.substr(i).starts_with("\\$")) kept += '\\';
  }
  return kept;
}

// E2B boots a template with systemd, and Inspect counts on that to start the Docker that it
// installs.
bool MayInstallDocker(const BuildStep& step) {
  return !step.run.empty() && step.run.back().find("docker") != std::string::npos;
}

// `user` is the default user, who owns what is copied unless the step names another.
Result<BuildStep> ParseStep(const Json& json, std::string& user) {
  const std::string type = StringAt(json, {"type"});
  Argv args;
  for (const Json& arg : At(json, {"args"})) {
    if (!arg.is_string()) return Fail("its args must be strings");
    args.push_back(arg.get<std::string>());
  }
  if (args.empty() || args[0].empty()) return Fail("it has no args");
  const size_t given = args.size();
  args.resize(std::max<size_t>(given, 4));

  BuildStep step{.no_cache = kube::BoolAt(json, {"force"})};
  if (type == "RUN") {
    step.run = InLoginShell(args[0]);
    step.run_as = args[1];
  } else if (type == "COPY" || type == "ADD") {
    step.copy = {StringAt(json, {"filesHash"}), args[0], KeepBackslashes(args[1]),
                 args[2].empty() ? user : args[2], args[3]};
  } else if (type == "ENV" || type == "ARG") {
    if (given % 2 != 0) return Fail("its args must be names and values in turn");
    for (size_t i = 0; i < given; i += 2)
      step.env.push_back({args[i], KeepBackslashes(args[i + 1])});
  } else if (type == "WORKDIR") {
    step.workdir = KeepBackslashes(args[0]);
  } else if (type == "USER") {
    user = step.user = args[0];
    step.sudo = args[1] == "true";
  } else {
    return Fail("its type must be RUN, COPY, ENV, WORKDIR or USER, not ", Printable(type, 32));
  }
  return step;
}

}  // namespace

Result<Recipe> ParseRecipe(const Json& body) {
  Recipe recipe{.network = Network{.egress = {{.host = "*"}}},
                .command = InLoginShell(StringAt(body, {"startCmd"})),
                .ready_command = InLoginShell(StringAt(body, {"readyCmd"})),
                .no_cache = kube::BoolAt(body, {"force"})};
  std::string user = "$USER";
  if (!StringAt(body, {"fromImage"}).empty()) user = recipe.login = kLogin;
  for (const Json& each : At(body, {"steps"})) {
    Result<BuildStep> step = ParseStep(each, user).In("step ", recipe.steps.size() + 1);
    if (!step) return Error{step.error().message, 400};
    recipe.steps.push_back(*std::move(step));
  }
  if (std::ranges::any_of(recipe.steps, MayInstallDocker))
    recipe.steps.push_back({.run = {"/run/ramet/.tools/build-step.sh", "docker"}, .run_as = "0"});
  return recipe;
}

Result<std::string> ParseRegistryLogin(const Json& body) {
  const Json& given = At(body, {"fromImageRegistry"});
  if (given.is_null()) return std::string();
  const std::string type = StringAt(given, {"type"});
  if (type != "registry" && type != "gcp")
    return NotImplemented(Cat("a registry of type ", Printable(type, 32)));
  const std::string image = StringAt(body, {"fromImage"});
  std::string host = image.substr(0, image.find('/'));
  if (host == image || (host.find_first_of(".:") == std::string::npos && host != "localhost"))
    host = "docker.io";
  Json config;
  config["auths"][host] = {
      {"username", type == "gcp" ? "_json_key" : StringAt(given, {"username"})},
      {"password", StringAt(given, {type == "gcp" ? "serviceAccountJson" : "password"})}};
  return kube::Serialize(config);
}

}  // namespace ramet::op::e2b
