#include "lib/base/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __APPLE__
#include <sys/event.h>
#else
#include <sys/syscall.h>
#endif

#include <algorithm>
#include <array>
#include <csignal>

namespace ramet {
namespace {

constexpr size_t kMaxOutputBytes = size_t{16} << 20;

std::vector<std::string> Environment(const std::vector<std::string>& overrides) {
  std::vector<std::string> env = overrides;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('=') + 1);
    const auto same = [&](const std::string& other) { return other.starts_with(name); };
    if (std::ranges::none_of(overrides, same)) env.emplace_back(text);
  }
  return env;
}

// Reads both pipes to their ends.
Result<> Collect(std::array<pollfd, 2> pipes, std::array<std::string, 2>& texts,
                 Deadline deadline) {
  while (pipes[0].fd >= 0 || pipes[1].fd >= 0) {
    TRY(Poll(pipes, deadline));
    for (size_t i = 0; i < pipes.size(); ++i) {
      if (pipes[i].revents == 0) continue;
      std::array<char, 16384> buffer;
      const ssize_t count = read(pipes[i].fd, buffer.data(), buffer.size());
      if (count > 0) texts[i].append(buffer.data(), count);
      if (count <= 0) pipes[i].fd = -1;
      if (texts[i].size() > kMaxOutputBytes) return Fail("too much output");
    }
  }
  return {};
}

Result<std::pair<Fd, Fd>> Pipe() {
  std::array<int, 2> fds{};
  if (pipe2(fds.data(), O_CLOEXEC) < 0) return Errno("make a pipe");
  return std::pair(Fd(fds[0]), Fd(fds[1]));
}

}  // namespace

std::vector<char*> Pointers(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

Result<Process> Process::Spawn(const Command& command) {
  const int count = std::max(3, static_cast<int>(command.fds.size()));
  const Fd null = TRY(Open("/dev/null", O_RDWR));
  // Copies above the targets, so that filling one target can't overwrite the source of another.
  std::vector<Fd> sources;
  for (size_t i = 0; i < static_cast<size_t>(count); ++i) {
    const int fd = i < command.fds.size() && command.fds[i] >= 0 ? command.fds[i] : null.get();
    sources.push_back(TRY(Own(fcntl(fd, F_DUPFD_CLOEXEC, count), "copy a descriptor")));
  }

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < count; ++i) posix_spawn_file_actions_adddup2(&actions, sources[i].get(), i);
#ifdef __APPLE__
  const int close_others = POSIX_SPAWN_CLOEXEC_DEFAULT;
#else
  const int close_others = 0;
  posix_spawn_file_actions_addclosefrom_np(&actions, count);
#endif

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigaddset(&signals, SIGPIPE);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, static_cast<short>(POSIX_SPAWN_SETSIGMASK |
                                                           POSIX_SPAWN_SETSIGDEF | close_others));

  pid_t pid = 0;
  const std::vector<std::string> env = Environment(command.env);
  const int error = posix_spawnp(&pid, command.argv.at(0).c_str(), &actions, &attributes,
                                 Pointers(command.argv).data(), Pointers(env).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  errno = error;
  if (error != 0) return Errno("run ", command.argv[0]);

  Result<Process> process = Find(pid);
  if (!process) {
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
  }
  return process;
}

#ifdef __APPLE__
// macOS has no pidfd. Its only program is the plugin, whose children keep their PIDs until Wait.
Result<Process> Process::Find(pid_t pid) {
  Fd queue = TRY(Own(kqueue(), "make a kqueue"));
  struct kevent change {};
  EV_SET(&change, pid, EVFILT_PROC, EV_ADD, NOTE_EXIT, 0, nullptr);
  if (kevent(queue.get(), &change, 1, nullptr, 0, nullptr) < 0) {
    if (errno != ESRCH) return Errno("watch a process");
    // It has ended already, so the queue must be readable at once.
    EV_SET(&change, 0, EVFILT_USER, EV_ADD, NOTE_TRIGGER, 0, nullptr);
    kevent(queue.get(), &change, 1, nullptr, 0, nullptr);
  }
  return Process(pid, std::move(queue));
}

void Process::Kill() const { kill(pid_, SIGKILL); }

Result<int> Process::Wait(Deadline deadline) const {
  TRY(Poll(fd(), POLLIN, deadline));
  int status = 0;
  if (waitpid(pid_, &status, 0) < 0) return -1;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
#else
Result<Process> Process::Find(pid_t pid) {
  return Process(pid, TRY(Own(syscall(SYS_pidfd_open, pid, 0), "open a process")));
}

void Process::Kill() const { syscall(SYS_pidfd_send_signal, fd(), SIGKILL, nullptr, 0); }

Result<int> Process::Wait(Deadline deadline) const {
  TRY(Poll(fd(), POLLIN, deadline));
  siginfo_t info{};
  if (waitid(P_PIDFD, fd(), &info, WEXITED) < 0) return -1;
  return info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
}
#endif

Result<std::string> RunProgram(Command command, Deadline deadline) {
  auto [out, child_out] = TRY(Pipe());
  auto [err, child_err] = TRY(Pipe());
  command.fds = {command.fds.empty() ? -1 : command.fds[0], child_out.get(), child_err.get()};
  const Process process = TRY(Process::Spawn(command));
  child_out = Fd();
  child_err = Fd();

  std::array<std::string, 2> texts;
  const Result<> read =
      Collect({{{out.get(), POLLIN, 0}, {err.get(), POLLIN, 0}}}, texts, deadline);
  Result<int> code = read ? process.Wait(deadline) : read.error();
  if (!code) {
    process.Kill();
    (void)process.Wait(After(std::chrono::seconds(10)));
  }
  if (TRY(std::move(code).In(command.argv[0])) != 0) {
    return Fail(command.argv[0], " failed: ", Printable(texts[1]));
  }
  return texts[0];
}

}  // namespace ramet
