#include "operator/build/plan.h"

#include <nlohmann/json.hpp>

#include "lib/base/sha256.h"

namespace ramet::op {
namespace {

constexpr size_t kKeyDigits = 40;
constexpr size_t kTitleBytes = 200;

void SetArgs(agent::Argv& argv, const Argv& args) {
  argv.mutable_args()->Add(args.begin(), args.end());
}

void AddVariables(google::protobuf::RepeatedPtrField<agent::Variable>& to,
                  const std::vector<Variable>& variables) {
  for (const Variable& variable : variables) {
    agent::Variable& added = *to.Add();
    added.set_name(variable.name);
    added.set_value(variable.value);
  }
}

// Without the shell that runs a script.
std::string Shown(const Argv& argv) {
  if (argv.size() > 2 && argv[argv.size() - 2] == "-c") return argv.back();
  std::string text;
  for (const std::string& arg : argv) text += Cat(text.empty() ? "" : " ", arg);
  return text;
}

uint64_t Milliseconds(const std::string& duration) {
  const Result<std::chrono::nanoseconds> parsed = kube::ParseDuration(duration);
  return parsed ? std::chrono::ceil<std::chrono::milliseconds>(*parsed).count() : 0;
}

Action ActionFor(const BuildStep& step) {
  Action action{.fresh = step.no_cache};
  agent::BuildStep& request = action.request;
  if (!step.run.empty()) {
    action.title = "RUN " + Shown(step.run);
    SetArgs(*request.mutable_run()->mutable_argv(), step.run);
    request.mutable_run()->set_user(step.run_as);
  } else if (step.copy) {
    action.title = Cat("COPY ", step.copy->source, " ", step.copy->destination);
    action.upload = step.copy->upload;
    request.mutable_copy()->set_source(step.copy->source);
    request.mutable_copy()->set_destination(step.copy->destination);
    request.mutable_copy()->set_owner(step.copy->owner);
    request.mutable_copy()->set_mode(step.copy->mode);
  } else if (!step.workdir.empty()) {
    action.title = "WORKDIR " + step.workdir;
    request.set_directory(step.workdir);
  } else if (!step.user.empty()) {
    action.title = "USER " + step.user;
    request.mutable_user()->set_name(step.user);
    request.mutable_user()->set_sudo(step.sudo);
  } else {
    action.title = "ENV";
    for (const Variable& variable : step.env) action.title += " " + variable.name;
    AddVariables(*request.mutable_env()->mutable_variables(), step.env);
  }
  AddVariables(*request.mutable_args(), step.args);
  return action;
}

Plan ActionsFor(const Recipe& recipe) {
  Plan plan(1);
  // A builder from an image has a command that does nothing, in place of the image's. One from a
  // Branch keeps its command, and this action changes nothing.
  if (recipe.source.value_or(Source()).image.empty()) {
    plan[0].request.mutable_env();
  } else {
    plan[0].request.mutable_command();
  }
  if (!recipe.login.empty()) {
    plan.push_back(ActionFor({.user = recipe.login, .sudo = true}));
    plan.back().request.mutable_user()->set_log_in(true);
  }
  int64_t number = 0;
  for (const BuildStep& step : recipe.steps) plan.emplace_back(ActionFor(step)).number = ++number;
  if (!recipe.command.empty()) {
    plan.push_back({number + 1, "START " + Shown(recipe.command)});
    SetArgs(*plan.back().request.mutable_command(), recipe.command);
  }
  if (!recipe.ready_command.empty()) {
    plan.push_back({number + 1, "READY " + Shown(recipe.ready_command)});
    SetArgs(*plan.back().request.mutable_ready(), recipe.ready_command);
  }
  return plan;
}

}  // namespace

std::string HashOf(const Recipe& recipe) {
  return Sha256(kube::Serialize(Encode(recipe))).substr(0, 16);
}

Plan MakePlan(const Build& build, const std::string& origin) {
  const Recipe& recipe = build.recipe;
  // What a Branch passes on to those that start from it.
  std::string key = origin + HashOf({.resources = recipe.resources,
                                     .network = recipe.network,
                                     .node_selector = recipe.node_selector});
  const std::string own = build.uid + HashOf(recipe);
  bool fresh = recipe.no_cache;
  Plan plan = ActionsFor(recipe);
  for (Action& action : plan) {
    agent::BuildStep& request = action.request;
    key = Sha256(Cat(key, ' ', action.upload, ' ', request.SerializeAsString()))
              .substr(0, kKeyDigits);
    request.set_id(key);
    request.set_timeout_ms(
        Milliseconds(request.has_ready() ? recipe.ready_timeout : recipe.step_timeout));
    action.fresh = fresh |= action.fresh;
    if (request.has_run() || request.has_copy() || &action == &plan.back())
      action.branch = "build-" + Sha256(own + key).substr(0, 20);
    const bool cut = action.title.size() > kTitleBytes;
    action.title = Printable(action.title.substr(0, kTitleBytes), SIZE_MAX) + (cut ? "..." : "");
  }
  return plan;
}

}  // namespace ramet::op
