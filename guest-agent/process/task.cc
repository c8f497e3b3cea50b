#include "guest-agent/process/task.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

namespace ramet::guest {
namespace {

// More than an echo or a line of a log.
constexpr ssize_t kBulkBytes = 1024;

struct PipeEnds {
  Fd ours;
  Fd theirs;
};

// `direction` is how the agent uses its end. Only that end is non-blocking.
Result<PipeEnds> MakePipe(int direction, const User& user) {
  std::array<int, 2> fds{};
  if (pipe2(fds.data(), O_CLOEXEC) < 0) return Errno("make a pipe");
  if (direction == O_WRONLY) std::swap(fds[0], fds[1]);
  PipeEnds ends{Fd(fds[0]), Fd(fds[1])};
  // Only a pipe's owner can open it again, as /dev/stdout.
  if (fcntl(fds[0], F_SETFL, O_NONBLOCK) < 0 ||
      (user.uid != 0 && fchown(fds[0], user.uid, user.gid) < 0)) {
    return Errno("set up a pipe");
  }
  return ends;
}

Result<PipeEnds> MakeTerminal(const User& user) {
  Fd ours = TRY(Open("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK));
  if (unlockpt(ours.get()) < 0) return Errno("make a terminal");
  Fd theirs =
      TRY(Own(ioctl(ours.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC), "open a terminal"));
  termios settings{};
  if (tcgetattr(theirs.get(), &settings) < 0) return Errno("set up a terminal");
  settings.c_iflag |= IUTF8;
  if (tcsetattr(theirs.get(), TCSANOW, &settings) < 0 || fchown(theirs.get(), user.uid, -1) < 0) {
    return Errno("set up a terminal");
  }
  return PipeEnds{std::move(ours), std::move(theirs)};
}

bool IsTooFarBehind(const Client& reader) { return reader->unsent_bytes() > Task::kMaxLagBytes; }

void DropSlowReaders(std::vector<Client>& readers) {
  std::erase_if(readers, [](const Client& reader) {
    if (!IsTooFarBehind(reader)) return false;
    reader->FinishWithError(
        {Cat("this stream fell over ", Task::kMaxLagBytes >> 20, " MiB behind the process"),
         ENOBUFS});
    return true;
  });
}

Error InputClosed(pid_t pid) { return Fail("the standard input of process ", pid, " is closed"); }

}  // namespace

Result<> Task::Start(const SpawnSpec& spec, int input, int cgroup) {
  PipeEnds in;
  if (input < 0) {
    in = TRY(MakePipe(O_WRONLY, spec.user));
    input = in.theirs.get();
  }
  PipeEnds out = TRY(MakePipe(O_RDONLY, spec.user));
  PipeEnds err = TRY(MakePipe(O_RDONLY, spec.user));
  pid_ = TRY(Spawn(spec, {input, out.theirs.get(), err.theirs.get()}, cgroup));

  if (in.ours) input_.emplace(loop_, std::move(in.ours), [this] { WriteInput(); });
  outputs_[kOut].emplace(loop_, std::move(out.ours), [this] { ReadOutput(kOut); });
  outputs_[kErr].emplace(loop_, std::move(err.ours), [this] { ReadOutput(kErr); });
  ApplyBackPressure();
  return {};
}

Result<> Task::StartOnTerminal(SpawnSpec spec, const agent::TerminalSize& size, int cgroup) {
  PipeEnds ends = TRY(MakeTerminal(spec.user));
  input_.emplace(loop_, TRY(Duplicate(ends.ours.get())), [this] { WriteInput(); });
  outputs_[kTerminal].emplace(loop_, std::move(ends.ours), [this] { ReadOutput(kTerminal); });
  TRY(Resize(size));
  spec.on_terminal = true;
  const int theirs = ends.theirs.get();
  pid_ = TRY(Spawn(spec, {theirs, theirs, theirs}, cgroup));
  ApplyBackPressure();
  return {};
}

Result<> Task::Resize(const agent::TerminalSize& size) const {
  const std::optional<Pipe>& terminal = outputs_[kTerminal];
  if (!terminal) return Fail("process ", pid_, " has no terminal");
  const winsize window{static_cast<uint16_t>(size.rows()), static_cast<uint16_t>(size.columns())};
  if (ioctl(terminal->fd.get(), TIOCSWINSZ, &window) < 0) return Errno("resize a terminal");
  return {};
}

void Task::Replay(const OutputBuffer& buffer, const Client& client) const {
  agent::Response started;
  started.mutable_started()->set_pid(pid_);
  client->Send(started);
  for (const auto& [stream, bytes] : buffer.chunks()) client->Send(OutputResponse(stream, bytes));
}

void Task::ShowLog(const Client& client, bool follow) {
  Replay(log_.value(), client);
  std::erase_if(followers_, [](const Client& follower) { return !follower->open(); });
  if (follow && !exit_) return followers_.push_back(client);
  client->FinishWithDone();
}

void Task::Attach(const Client& client) {
  const OutputBuffer unread = std::exchange(unread_output_, {});
  Replay(exit_ && log_ ? *log_ : unread, client);
  readers_.push_back(client);
  client->OnChange([weak = weak_from_this()] {
    if (const auto task = weak.lock()) task->ApplyBackPressure();
  });
  if (exit_) return DeliverExit();
  ApplyBackPressure();
}

size_t Task::ReadOutput(Stream stream) {
  std::optional<Pipe>& pipe = outputs_[stream];
  if (!pipe) return 0;
  const std::span<char> buffer = loop_.scratch();
  const ssize_t count = read(pipe->fd.get(), buffer.data(), buffer.size());
  if (count <= 0) {
    if (count == 0 || errno != EAGAIN) pipe.reset();
    return 0;
  }
  if (count >= kBulkBytes) loop_.ExpectMore();
  const std::string_view bytes(buffer.data(), count);
  if (std::ranges::any_of(readers_, &Connection::open)) {
    const agent::Response response = OutputResponse(stream, bytes);
    for (const Client& reader : readers_) reader->Send(response);
    if (!std::ranges::all_of(readers_, IsTooFarBehind)) DropSlowReaders(readers_);
  } else if (!exit_delivered_) {
    unread_output_.Append(stream, bytes);
  }
  if ((output_bytes_ += count) > OutputBuffer::kMaxBytes && !keeps_log_) log_.reset();
  if (log_) log_->Append(stream, bytes);
  for (const Client& follower : followers_) follower->Send(OutputResponse(stream, bytes));
  DropSlowReaders(followers_);
  return count;
}

void Task::ApplyBackPressure() {
  std::erase_if(readers_, [](const Client& reader) { return !reader->open(); });
  const bool congested = !readers_.empty() && std::ranges::all_of(readers_, &Connection::congested);
  for (std::optional<Pipe>& pipe : outputs_) {
    if (pipe) pipe->watch.Want(congested ? 0 : uint32_t{EPOLLIN});
  }
}

void Task::OnExit(int status) {
  // All that the process wrote is in the pipes by now. Reading only as much as they hold keeps a
  // descendant that writes nonstop from holding up the end.
  for (const Stream stream : {kOut, kErr, kTerminal}) {
    const std::optional<Pipe>& pipe = outputs_[stream];
    // FIONREAD on a terminal counts only the first of its buffers. All of them together hold less
    // than this.
    int held = 128 << 10;
    if (pipe && stream != kTerminal) ioctl(pipe->fd.get(), FIONREAD, &held);
    while (held > 0) {
      const size_t count = ReadOutput(stream);
      if (count == 0) break;
      held -= static_cast<int>(count);
    }
  }
  agent::Exited& exit = exit_.emplace();
  exit.set_signal(WIFSIGNALED(status) ? WTERMSIG(status) : 0);
  exit.set_code(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
  DropInput();
  DeliverExit();
  for (const Client& follower : std::exchange(followers_, {})) follower->FinishWithDone();
}

void Task::DeliverExit() {
  agent::Response response;
  if (exit_) *response.mutable_exited() = *exit_;
  for (const Client& reader : std::exchange(readers_, {})) {
    exit_delivered_ |= reader->open();
    reader->Send(response);
    reader->Finish();
  }
  ApplyBackPressure();
}

void Task::Write(std::string data, const Client& client) {
  size_t queued = data.size();
  for (const QueuedInput& input : queued_input_) queued += input.data.size();
  if (!input_ || input_closing_) {
    client->FinishWithError(InputClosed(pid_));
  } else if (queued > kMaxQueuedInputBytes) {
    client->FinishWithError({Cat("process ", pid_, " isn't reading its input"), ENOBUFS});
  } else {
    queued_input_.push_back({std::move(data), client});
    WriteInput();
  }
}

void Task::CloseInput(const Client& client) {
  // A terminal's input can't be closed, so send it Ctrl-D.
  if (outputs_[kTerminal]) return Write("\4", client);
  input_closing_ = true;
  WriteInput();
  client->FinishWithDone();
}

void Task::WriteInput() {
  if (!input_) return;
  while (!queued_input_.empty()) {
    QueuedInput& next = queued_input_.front();
    const std::string_view rest = std::string_view(next.data).substr(next.written);
    const ssize_t count = write(input_->fd.get(), rest.data(), rest.size());
    if (count < 0 && errno != EAGAIN) {
      DropInput();
      return;
    }
    if (count > 0) next.written += count;
    if (next.written < next.data.size()) {
      input_->watch.Want(EPOLLOUT);
      return;
    }
    next.client->FinishWithDone();
    queued_input_.erase(queued_input_.begin());
  }
  input_->watch.Want(0);
  if (input_closing_) input_.reset();
}

void Task::DropInput() {
  for (const QueuedInput& input : std::exchange(queued_input_, {})) {
    input.client->FinishWithError(InputClosed(pid_));
  }
  input_.reset();
}

}  // namespace ramet::guest
