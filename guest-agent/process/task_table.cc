#include "guest-agent/process/task_table.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <span>

#include "guest-agent/base/files.h"
#include "guest-agent/helpers/helper.h"
#include "guest-agent/process/procfs.h"
#include "lib/base/frame.h"

namespace ramet::guest {
namespace {

// Long enough for a client to follow SIGTERM with SIGKILL.
constexpr std::chrono::seconds kSurvivorRetention(30);
// Over 30 years, and still within the clock's range.
constexpr uint64_t kLongestTimeoutMs = 1'000'000'000'000;

}  // namespace

Result<std::unique_ptr<TaskTable>> TaskTable::Create(EventLoop& loop,
                                                     const Environment& environment) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGCHLD);
  Fd signals = TRY(Own(signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC), "make a signalfd"));
  // SIGPIPE is blocked rather than ignored, since commands would inherit an ignored signal.
  sigaddset(&set, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  Fd null = TRY(Open("/dev/null", O_RDONLY));
  return std::unique_ptr<TaskTable>(
      new TaskTable(loop, environment, std::move(signals), std::move(null)));
}

TaskTable::TaskTable(EventLoop& loop, const Environment& environment, Fd signals, Fd null)
    : loop_(loop),
      environment_(environment),
      signals_(std::move(signals)),
      null_(std::move(null)),
      watch_(loop, signals_.get(), [this] { Reap(); }) {
  watch_.Want(EPOLLIN);
}

Result<std::shared_ptr<Task>> TaskTable::Start(const agent::Start& request, int cgroup) {
  if (running_.size() >= kMaxTasks) {
    return Error{Cat("the limit of ", kMaxTasks, " running commands has been reached"), EAGAIN};
  }
  const SpawnSpec spec = TRY(environment_.Prepare(request.config()));
  auto task = std::make_shared<Task>(loop_);
  TRY(request.has_terminal()
          ? task->StartOnTerminal(spec, request.terminal(), cgroup)
          : task->Start(spec, request.keep_input_open() ? -1 : null_.get(), cgroup));
  const std::chrono::milliseconds allowed(std::min(request.timeout_ms(), kLongestTimeoutMs));
  const Deadline timeout = allowed.count() > 0 ? After(allowed) : kNoDeadline;
  next_timeout_ = std::min(next_timeout_, timeout);
  running_[task->pid()] = {task, request.config(), timeout};
  return task;
}

Result<> TaskTable::StartHelper(const agent::Errand& request, const Client& client, int cgroup) {
  agent::ProcessConfig config;
  config.set_user(request.user());
  SpawnSpec spec = TRY(environment_.Prepare(config));
  // The agent's binary has no path any more: it is in the initramfs, which the image is mounted
  // over.
  spec.argv = {"/proc/self/exe", kHelperArgument};
  // E2B's calls about files act as root for any user. Here they do for one who may be root anyway.
  std::string sudoer = spec.user.name;
  std::ranges::replace(sudoer, '.', '_');
  spec.overrides_modes =
      spec.user.uid != 0 && Exists(Cat(environment_.root(), "/etc/sudoers.d/ramet-", sudoer));
  const Fd input = TRY(Own(memfd_create("errand", MFD_CLOEXEC), "pass on an errand"));
  TRY(WriteAll(input.get(), request.SerializeAsString()));
  helpers_.insert(TRY(Spawn(spec, {input.get(), client->socket(), null_.get()}, cgroup)));
  client->Close();
  return {};
}

Result<> TaskTable::Run(const agent::Argv& argv, const std::string& user, int cgroup,
                        Deadline deadline) {
  agent::Start request;
  *request.mutable_config()->mutable_argv() = argv;
  request.mutable_config()->set_user(user);
  const std::shared_ptr<Task> task = TRY(Start(request, cgroup));
  running_[task->pid()].config.reset();

  loop_.RunUntil([&] { return task->exit().has_value(); }, deadline);
  const std::optional<agent::Exited>& exit = task->exit();
  if (exit && exit->code() == 0) return {};
  if (!exit) kill(-task->pid(), SIGKILL);
  return Error{Cat(argv.args(0), " ", Describe(*task)), exit ? 0 : ETIMEDOUT};
}

void TaskTable::KillTimedOut() {
  if (Clock::now() < next_timeout_) return;
  next_timeout_ = kNoDeadline;
  for (auto& [pid, entry] : running_) {
    if (Clock::now() >= entry.timeout) {
      entry.timeout = kNoDeadline;
      (void)Kill(entry.task->pid(), SIGKILL);
    }
    next_timeout_ = std::min(next_timeout_, entry.timeout);
  }
}

bool TaskTable::RunsAnyExcept(const Task* task) const {
  return !helpers_.empty() || std::ranges::any_of(running_, [&](const auto& entry) {
    return entry.second.task.get() != task;
  });
}

std::string TaskTable::Describe(const Task& task) const {
  // By these words the husk tells an identity step that ran out of time from one that failed.
  std::string text = "is still running";
  if (const auto& exit = task.exit()) {
    text = exit->signal() != 0 ? Cat("was killed by signal ", exit->signal())
                               : Cat("exited with code ", exit->code());
  }
  const std::string output = environment_.Redact(task.unread_output().Text());
  return output.empty() ? text : Cat(text, ": ", output);
}

void TaskTable::Reap() {
  signalfd_siginfo signal;
  if (read(signals_.get(), &signal, sizeof signal) < 0) return;
  int status = 0;
  for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
    // A process that asks its parent to trace it reports its stops here too.
    if (WIFSTOPPED(status)) continue;
    helpers_.erase(pid);
    auto node = running_.extract(pid);
    if (!node) continue;
    node.mapped().task->OnExit(status);
    if (node.mapped().config && kill(-pid, 0) == 0)
      survivors_[pid].until = After(kSurvivorRetention);
    // Only whether it has one matters from now on, and its variables may be large.
    if (node.mapped().config) node.mapped().config.emplace();
    ended_.insert(ended_.begin(), std::move(node.mapped()));
    if (on_exit_) on_exit_(ended_.front().task->exit().value());
  }
  ForgetEnded();
}

void TaskTable::ForgetEnded() {
  std::erase_if(survivors_, [](const auto& each) { return each.second.until < Clock::now(); });
  size_t unread = 0, delivered = 0, delivered_bytes = 0;
  for (Entry& entry : ended_) {
    if (!entry.config) continue;
    const Task& task = *entry.task;
    const bool kept = task.exit_delivered()
                          ? task.log() && ++delivered <= kMaxExits &&
                                (delivered_bytes += task.output_bytes()) <= kMaxDeliveredBytes
                          : ++unread <= kMaxExits;
    if (!kept) entry.config.reset();
  }
  std::erase_if(ended_,
                [](const Entry& entry) { return !entry.config && !entry.task->output_open(); });
}

bool TaskTable::Answer(const Client& client, agent::Request& request) {
  switch (request.kind_case()) {
    case agent::Request::kAttach:
      Attach(request.attach().pid(), client);
      return true;
    case agent::Request::kList:
      List(client);
      return true;
    case agent::Request::kInput:
      if (Task* task = FindRunning(request.input().pid(), client)) {
        task->Write(std::move(*request.mutable_input()->mutable_data()), client);
      }
      return true;
    case agent::Request::kCloseInput:
      if (Task* task = FindRunning(request.close_input().pid(), client)) task->CloseInput(client);
      return true;
    case agent::Request::kResize:
      if (const Task* task = FindRunning(request.resize().pid(), client)) {
        const Result<> resized = task->Resize(request.resize().size());
        resized ? client->FinishWithDone() : client->FinishWithError(resized.error());
      }
      return true;
    case agent::Request::kSignal:
      Signal(request.signal(), client);
      return true;
    default:
      return false;
  }
}

Task* TaskTable::FindRunning(uint32_t pid, const Client& client) const {
  const auto found = running_.find(pid);
  if (found != running_.end() && found->second.config) return found->second.task.get();
  client->FinishWithError({Cat("no command is running as process ", pid), ESRCH});
  return nullptr;
}

void TaskTable::Attach(uint32_t pid, const Client& client) const {
  const auto ended = std::ranges::find_if(ended_, [&](const Entry& entry) {
    const Task& task = *entry.task;
    return std::cmp_equal(task.pid(), pid) && entry.config &&
           (!task.exit_delivered() || task.log());
  });
  if (ended != ended_.end() && !running_.contains(pid)) {
    ended->task->Attach(client);
  } else if (Task* task = FindRunning(pid, client)) {
    task->Attach(client);
  }
}

void TaskTable::List(const Client& client) const {
  agent::Response response;
  agent::ProcessList& list = *response.mutable_processes();
  for (const auto& [pid, entry] : running_) {
    if (!entry.config) continue;
    agent::ProcessList::Entry& listed = *list.add_entries();
    listed.set_pid(pid);
    *listed.mutable_config() = *entry.config;
  }
  if (response.ByteSizeLong() > kMaxAgentFrameBytes) {
    client->FinishWithError({"the list of commands is too long to send", ENOBUFS});
    return;
  }
  client->Send(response);
  client->Finish();
}

void TaskTable::Signal(const agent::Signal& request, const Client& client) {
  ForgetEnded();
  if (!survivors_.contains(request.pid()) && FindRunning(request.pid(), client) == nullptr) return;
  const Result<> sent = Kill(static_cast<pid_t>(request.pid()), static_cast<int>(request.number()));
  sent ? client->FinishWithDone() : client->FinishWithError(sent.error());
}

Result<> TaskTable::Kill(pid_t pid, int signal) {
  std::span<const pid_t> below;
  if (signal == SIGTERM || signal == SIGKILL) {
    // The groups are remembered for a later SIGKILL, since SIGTERM may kill the parents that they
    // are found through.
    Survivors& survivors = survivors_[pid];
    survivors.until = After(kSurvivorRetention);
    for (const pid_t group : DescendantGroups(pid)) {
      if (std::ranges::count(survivors.groups, group) == 0) survivors.groups.push_back(group);
    }
    below = survivors.groups;
  }
  // A process can have left the group that it led.
  bool sent = kill(-pid, signal) == 0 || (running_.contains(pid) && kill(pid, signal) == 0);
  // Parents go first, or a shell could see its child die, run its next command and exit with 0.
  for (const pid_t group : below) sent |= kill(-group, signal) == 0;
  if (sent) return {};
  return Errno("send signal ", signal);
}

}  // namespace ramet::guest
