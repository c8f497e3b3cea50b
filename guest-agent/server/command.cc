#include "guest-agent/server/command.h"

#include <csignal>

#include "lib/base/retry.h"

namespace ramet::guest {
namespace {

constexpr Backoff kRestartBackoff{std::chrono::seconds(1), std::chrono::minutes(5)};
// After a run of this length the back-off begins anew.
constexpr std::chrono::minutes kLongRun(10);

}  // namespace

Result<> Command::Start(const agent::Argv& argv, int cgroup) {
  *start_.mutable_config()->mutable_argv() = argv;
  started_ = Clock::now();
  task_ = TRY(tasks_.Start(start_, cgroup).In("start the command"));
  task_->KeepLog();
  return {};
}

Result<> Command::Restart(int cgroup) {
  started_ = Clock::now();
  due_ = kNoDeadline;
  const Result<std::shared_ptr<Task>> next = tasks_.Start(start_, cgroup).In("restart the command");
  if (!next) {
    NoteExit();
    return next.error();
  }
  (*next)->KeepLog(task_.get());
  task_ = *next;
  ++restarts_;
  return {};
}

void Command::Remove() {
  if (task_ && !task_->exit()) (void)tasks_.Kill(task_->pid(), SIGKILL);
  task_.reset();
  due_ = kNoDeadline;
  streak_ = 0;
}

void Command::Configure(agent::RestartPolicy policy, uint32_t restarts) {
  if (policy != agent::INHERITED) policy_ = policy;
  restarts_ = restarts;
}

void Command::NoteExit() {
  if (!task_ || !task_->exit() || due_ != kNoDeadline) return;
  if (Clock::now() - started_ >= kLongRun) streak_ = 0;
  due_ = After(kRestartBackoff.Delay(++streak_));
}

Deadline Command::restart_due() const {
  const bool failed = task_ && task_->exit().value_or(agent::Exited()).code() != 0;
  return policy_ == agent::ALWAYS || (policy_ == agent::ON_FAILURE && failed) ? due_ : kNoDeadline;
}

}  // namespace ramet::guest
