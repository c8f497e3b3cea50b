#include "guest-agent/server/builder.h"

#include <fcntl.h>

#include <csignal>

#include "guest-agent/system/modules.h"
#include "lib/dockerfile/expand.h"

namespace ramet::guest {
namespace {

using agent::BuildProgress;
using agent::BuildStep;

constexpr size_t kReportedOutputBytes = size_t{8} << 10;

std::string EndOf(const agent::Exited& exit) {
  return exit.signal() != 0 ? Cat("was killed by signal ", exit.signal())
                            : Cat("exited with code ", exit.code());
}

void Erase(google::protobuf::RepeatedPtrField<agent::Variable>& variables, std::string_view name) {
  const auto gone = std::ranges::remove(variables, name, &agent::Variable::name);
  variables.erase(gone.begin(), gone.end());
}

}  // namespace

BuildProgress Builder::Advance(const BuildStep& request) {
  Result<State> next = progress_.state();
  if (request.kind_case() != BuildStep::KIND_NOT_SET && request.after() == progress_.id() &&
      request.id() != progress_.id() && progress_.state() == BuildProgress::DONE) {
    step_ = request;
    progress_.Clear();
    progress_.set_id(request.id());
    task_.reset();
    deadline_ = After(std::chrono::milliseconds(request.timeout_ms()));
    next = Begin();
  } else if (progress_.state() == BuildProgress::RUNNING) {
    next = Check();
  } else if (progress_.state() == BuildProgress::WANTS_ARCHIVE && request.has_archive() &&
             request.id() == progress_.id()) {
    next = Receive(request.archive());
  }
  progress_.set_state(next ? *next : BuildProgress::FAILED);
  if (!next) progress_.set_failure(Printable(next.error().message));

  BuildProgress answer = progress_;
  // A probe's attempts would only repeat each other.
  if (task_ && (!step_.has_ready() || answer.state() == BuildProgress::FAILED)) {
    const std::string text = task_->log().value_or(OutputBuffer()).Text();
    answer.set_output(text.substr(text.size() - std::min(text.size(), kReportedOutputBytes)));
    answer.set_output_bytes(task_->output_bytes());
  }
  return answer;
}

Result<> Builder::ExpandStep() {
  dockerfile::Variables variables;
  for (const SpawnSpec spec = TRY(environment_.Prepare({})); const std::string& entry : spec.env) {
    const size_t equals = entry.find('=');
    variables[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
  for (const agent::Variable& each : step_.args()) variables[each.name()] = each.value();
  if (step_.has_run()) *step_.mutable_run()->mutable_env() = step_.args();
  std::vector<std::string*> texts;
  if (step_.has_directory()) texts = {step_.mutable_directory()};
  if (step_.has_user()) texts = {step_.mutable_user()->mutable_name()};
  if (step_.has_copy())
    texts = {step_.mutable_copy()->mutable_destination(), step_.mutable_copy()->mutable_owner()};
  for (int i = 0; i < step_.env().variables_size(); ++i)
    texts.push_back(step_.mutable_env()->mutable_variables(i)->mutable_value());
  for (std::string* text : texts) *text = TRY(dockerfile::Expand(*text, variables));
  return {};
}

Result<Builder::State> Builder::Begin() {
  TRY(ExpandStep());
  switch (step_.kind_case()) {
    case BuildStep::kRun:
      return Run(step_.run());
    case BuildStep::kReady:
      return RunProbe();
    case BuildStep::kCopy:
      TRY(Open(ArchivePath(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_NONBLOCK));
      return BuildProgress::WANTS_ARCHIVE;
    case BuildStep::kDirectory:
      return RunScript({"directory", environment_.root() + environment_.Absolute(step_.directory()),
                        TRY(OwnerOf(profile_.boot().user()))});
    case BuildStep::kUser:
      if (step_.user().sudo()) return RunScript({"user", step_.user().name(), "sudo"});
      if (FindUser(environment_.root(), step_.user().name())) return Apply();
      return RunScript({"user", step_.user().name()});
    default:
      return Apply();
  }
}

Result<Builder::State> Builder::Receive(const BuildStep::Archive& part) {
  if (part.offset() != progress_.archive_bytes()) return BuildProgress::WANTS_ARCHIVE;
  if (part.data().empty()) {
    const BuildStep::Copy& copy = step_.copy();
    return RunScript({"copy", ArchivePath(), copy.source(),
                      environment_.root() + environment_.Absolute(copy.destination()),
                      TRY(OwnerOf(copy.owner())), copy.mode()});
  }
  const Fd file = TRY(Open(ArchivePath(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK));
  TRY(WriteAllAt(file.get(), part.data(), part.offset()).In("store the files in the guest"));
  progress_.set_archive_bytes(part.offset() + part.data().size());
  return BuildProgress::WANTS_ARCHIVE;
}

Result<Builder::State> Builder::Check() {
  const std::optional<agent::Exited> exit = task_->exit();
  if (Task* command = command_.task(); step_.has_ready() && command != nullptr) {
    if (const std::optional<agent::Exited> end = command->exit(); end && end->code() != 0) {
      if (!exit) (void)tasks_.Kill(task_->pid(), SIGKILL);
      task_ = command->shared_from_this();
      return Fail("the start command ", EndOf(*end));
    }
  }
  if (exit && exit->code() == 0) return Apply();
  if (exit && !step_.has_ready()) return Fail("it ", EndOf(*exit));
  if (Clock::now() < deadline_) return exit ? RunProbe() : BuildProgress::RUNNING;
  if (!exit) (void)tasks_.Kill(task_->pid(), SIGKILL);
  return Fail("it had not succeeded after ", step_.timeout_ms() / 1000, " s");
}

Result<Builder::State> Builder::Run(const agent::ProcessConfig& config) {
  agent::Start start;
  *start.mutable_config() = config;
  task_ = TRY(tasks_.Start(start, machine_.workload_cgroup()));
  task_->KeepLog();
  return BuildProgress::RUNNING;
}

Result<Builder::State> Builder::RunScript(const std::vector<std::string>& arguments) {
  const std::string tools = environment_.root() + kToolsDirectory;
  agent::ProcessConfig config;
  for (const std::string& arg : {tools + "/busybox", Cat("sh"), tools + "/build-step.sh"})
    config.mutable_argv()->add_args(arg);
  config.mutable_argv()->mutable_args()->Add(arguments.begin(), arguments.end());
  config.set_user("0");
  config.set_working_directory("/");
  return Run(config);
}

Result<Builder::State> Builder::RunProbe() {
  agent::ProcessConfig config;
  *config.mutable_argv() = step_.ready();
  return Run(config);
}

Result<Builder::State> Builder::Apply() {
  if (step_.has_run() || step_.has_copy() || step_.has_ready()) return BuildProgress::DONE;
  agent::Boot& defaults = *profile_.mutable_boot();
  for (const agent::Variable& variable : step_.env().variables()) {
    TRY(environment_.Unset(variable.name()));
    Erase(*profile_.mutable_env(), variable.name());
    Erase(*defaults.mutable_env(), variable.name());
    *defaults.add_env() = variable;
  }
  if (step_.has_directory())
    defaults.set_working_directory(environment_.Absolute(step_.directory()));
  if (step_.has_user()) defaults.set_user(step_.user().name());
  if (step_.user().log_in()) {
    defaults.set_working_directory(TRY(FindUser(environment_.root(), defaults.user())).home);
    for (const char* name : {"HOME", "USER", "LOGNAME"}) Erase(*defaults.mutable_env(), name);
  }
  TRY(environment_.SetImage(defaults));
  if (step_.has_command()) {
    command_.Remove();
    *profile_.mutable_command() = step_.command();
    if (!step_.command().args().empty())
      TRY(command_.Start(step_.command(), machine_.workload_cgroup()));
  }
  TRY(machine_.SaveProfile(profile_));
  return BuildProgress::DONE;
}

Result<std::string> Builder::OwnerOf(const std::string& user) const {
  const User found = TRY(FindUser(environment_.root(), user));
  return Cat(found.uid, ':', found.gid);
}

std::string Builder::ArchivePath() const { return environment_.root() + "/.ramet-upload"; }

}  // namespace ramet::guest
