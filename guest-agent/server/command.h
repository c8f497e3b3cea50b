// The sandbox's own command, which is started again as its restart policy says.
#pragma once

#include "guest-agent/process/task_table.h"

namespace ramet::guest {

class Command {
 public:
  explicit Command(TaskTable& tasks) : tasks_(tasks) {}

  // Both of these return once it runs. A restart that fails is due again later.
  Result<> Start(const agent::Argv& argv, int cgroup);
  Result<> Restart(int cgroup);
  // Kills it, and leaves the sandbox with no command.
  void Remove();

  // For a new sandbox, whose count begins at `restarts`.
  void Configure(agent::RestartPolicy policy, uint32_t restarts);
  // Call it after any task has exited.
  void NoteExit();

  // The latest, or null if there is no command.
  Task* task() const { return task_.get(); }
  uint32_t restarts() const { return restarts_; }
  // Never, unless it has exited and is to run again.
  Deadline restart_due() const;

 private:
  TaskTable& tasks_;
  agent::Start start_;
  std::shared_ptr<Task> task_;
  agent::RestartPolicy policy_ = agent::NEVER;
  uint32_t restarts_ = 0;
  Clock::time_point started_;
  Deadline due_ = kNoDeadline;
  // How many runs in a row have been short.
  int streak_ = 0;
};

}  // namespace ramet::guest
