// Starts, finds and reaps processes.
#pragma once

#include <map>
#include <set>

#include "guest-agent/process/environment.h"
#include "guest-agent/process/task.h"

namespace ramet::guest {

// It reaps every child of the process, orphans too, so there can be only one.
class TaskTable {
 public:
  static constexpr size_t kMaxTasks = 1024;
  // How many processes that have ended can still be attached to: of those that had no client then,
  // and of the others, whose logs together also have a limit.
  static constexpr size_t kMaxExits = 256;
  static constexpr size_t kMaxDeliveredBytes = size_t{1} << 20;

  // Blocks SIGCHLD and SIGPIPE in the calling thread.
  static Result<std::unique_ptr<TaskTable>> Create(EventLoop& loop, const Environment& environment);

  // For `cgroup`, see Spawn.
  Result<std::shared_ptr<Task>> Start(const agent::Start& request, int cgroup);

  // Starts a helper process, and hands it the client's connection to answer on.
  Result<> StartHelper(const agent::Errand& request, const Client& client, int cgroup);

  // Runs a command of the agent's own, which no client sees, and kills it at the deadline. Anything
  // but an exit with 0 is an error that quotes its last output. It runs the loop, so don't call it
  // from a handler.
  Result<> Run(const agent::Argv& argv, const std::string& user, int cgroup, Deadline deadline);

  // Answers a request that is about processes already started. Returns false for any other.
  bool Answer(const Client& client, agent::Request& request);

  // Sends it to the process's group, and SIGTERM and SIGKILL to those of its descendants too.
  Result<> Kill(pid_t pid, int signal);

  // No timeout passes before this.
  Deadline next_timeout() const { return next_timeout_; }
  void KillTimedOut();

  bool RunsAnyExcept(const Task* task) const;

  // `handler` runs after each exit of a Task.
  void OnExit(std::function<void(const agent::Exited&)> handler) { on_exit_ = std::move(handler); }

  // "exited with code 3: its last output", or "is still running: ...".
  std::string Describe(const Task& task) const;

 private:
  struct Entry {
    std::shared_ptr<Task> task;
    // Empty for the agent's own commands.
    std::optional<agent::ProcessConfig> config;
    Deadline timeout = kNoDeadline;
  };

  TaskTable(EventLoop& loop, const Environment& environment, Fd signals, Fd null);

  void Reap();
  void ForgetEnded();
  // If there is no such command, sends the client an error and returns null.
  Task* FindRunning(uint32_t pid, const Client& client) const;
  void Attach(uint32_t pid, const Client& client) const;
  void List(const Client& client) const;
  void Signal(const agent::Signal& request, const Client& client);

  EventLoop& loop_;
  const Environment& environment_;
  Fd signals_;
  Fd null_;
  EventLoop::Watch watch_;
  std::function<void(const agent::Exited&)> on_exit_;
  std::map<uint32_t, Entry> running_;
  Deadline next_timeout_ = kNoDeadline;
  // Tasks that have exited but are still needed, newest first: a client may ask for their exit, or
  // their descendants still hold their pipes.
  std::vector<Entry> ended_;
  std::set<pid_t> helpers_;
  // Processes that outlive a command can be signalled by its PID for a while. That is safe, since a
  // process group's number isn't reused while it has members, and is unlikely to be soon after.
  struct Survivors {
    Deadline until;
    // Its descendants' process groups, other than the command's own, parents first.
    std::vector<pid_t> groups;
  };
  std::map<uint32_t, Survivors> survivors_;
};

}  // namespace ramet::guest
