// Takes the steps of a template's build, as proto/agent.proto describes them.
#pragma once

#include "guest-agent/server/command.h"
#include "guest-agent/system/machine.h"

namespace ramet::guest {

class Builder {
 public:
  Builder(Environment& environment, TaskTable& tasks, Machine& machine, Command& command,
          agent::Profile& profile)
      : environment_(environment),
        tasks_(tasks),
        machine_(machine),
        command_(command),
        profile_(profile) {}

  // It doesn't wait. The workload must not be frozen.
  agent::BuildProgress Advance(const agent::BuildStep& request);

 private:
  using State = agent::BuildProgress::State;

  // Each of these three returns the step's next state.
  Result<State> Begin();
  Result<State> Receive(const agent::BuildStep::Archive& part);
  Result<State> Check();

  Result<State> Run(const agent::ProcessConfig& config);
  // build-step.sh, as root.
  Result<State> RunScript(const std::vector<std::string>& arguments);
  Result<State> RunProbe();
  // Changes the defaults, now and for the next boot.
  Result<State> Apply();

  // Expands a step's variables, in place.
  Result<> ExpandStep();
  Result<std::string> OwnerOf(const std::string& user) const;
  std::string ArchivePath() const;

  Environment& environment_;
  TaskTable& tasks_;
  Machine& machine_;
  Command& command_;
  agent::Profile& profile_;

  agent::BuildStep step_;
  agent::BuildProgress progress_;
  Deadline deadline_;
  // What runs for the step, or last ran.
  std::shared_ptr<Task> task_;
};

}  // namespace ramet::guest
