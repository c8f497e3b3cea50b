// The TemplateBuild kind as plain values. crds/templatebuilds.yaml describes and validates every
// field.
#pragma once

#include "operator/api/sandbox.h"

namespace ramet::op {

inline constexpr kube::Resource kBuilds{"ramet.dev/v1", "templatebuilds"};
// On a Branch of the cache, and on a builder that starts from one: the key of its step.
inline constexpr const char* kStepLabel = "ramet.dev/build-step";
// On one that was made without the cache.
inline constexpr const char* kFreshLabel = "ramet.dev/build-fresh";
// When a build last found it in the cache.
inline constexpr const char* kUsedAnnotation = "ramet.dev/build-used";
inline constexpr const char* kDefaultTag = "default";

// It has one of run, copy, env, workdir and user.
struct BuildStep {
  struct Copy {
    std::string upload;
    std::string source;
    std::string destination;
    std::string owner;
    std::string mode;
    bool operator==(const Copy&) const = default;
  };
  Argv run;
  std::string run_as;
  std::optional<Copy> copy;
  std::vector<Variable> env;
  std::string workdir;
  std::string user;
  bool sudo = false;
  std::vector<Variable> args;
  bool no_cache = false;
  bool operator==(const BuildStep&) const = default;
};

// All of the spec but the template's name and tags.
struct Recipe {
  // Until it has one, the build waits.
  std::optional<Source> source;
  std::optional<Resources> resources;
  std::vector<Named> image_pull_secrets;
  std::optional<Network> network;
  Labels node_selector;
  std::string login;
  std::vector<BuildStep> steps;
  Argv command;
  Argv ready_command;
  bool no_cache = false;
  std::string attempt;
  std::string step_timeout;
  std::string ready_timeout;
};

struct BuildStatus : CommonStatus {
  struct LogEntry {
    std::string time;
    int64_t step = 0;
    std::string text;
    bool operator==(const LogEntry&) const = default;
  };
  // How much of a step's output has gone into the log.
  struct Output {
    std::string of;
    int64_t bytes = 0;
    bool operator==(const Output&) const = default;
  };

  // A hash of the Recipe that all but `branch` is about.
  std::string recipe;
  // The latest to have begun. Zero is the source, and the one after the last is the start.
  int64_t step = 0;
  std::string failure;
  std::string finish_time;
  // The latest result, which may be of an earlier Recipe.
  std::string branch;
  // Its end, and how many entries came before that.
  std::vector<LogEntry> log;
  int64_t log_offset = 0;
  std::optional<Output> output;
  std::string token_secret_name;
  bool operator==(const BuildStatus&) const = default;
};

struct Build : kube::Object {
  static constexpr const char* kKind = "TemplateBuild";

  explicit Build(const kube::Json& json);

  bool finished() const { return !status.finish_time.empty(); }
  // Sandboxes can start from it.
  bool serves() const;

  std::string template_name;
  std::vector<std::string> tags;
  Recipe recipe;
  BuildStatus status;
};

using BuildPtr = std::shared_ptr<const Build>;

kube::Json Encode(const Recipe& recipe);
kube::Json Encode(const BuildStep& step);
kube::Json Encode(const BuildStatus& status);

// Stands for a template's name where free text won't do.
std::string TemplateId(const std::string& name);

// Which of one template's builds each tag means: of those that serve, the last to finish.
std::map<std::string, BuildPtr> ResolveTags(const std::vector<BuildPtr>& builds);

}  // namespace ramet::op
