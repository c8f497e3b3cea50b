#include "guest-agent/task.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace ramet::guest {
namespace {

struct PipeEnds {
  Fd ours;
  Fd theirs;
};

// `direction` is how the agent uses its end, which alone doesn't block.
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

agent::Response OutputResponse(size_t stream, std::string_view bytes) {
  agent::Response response;
  agent::Output& output = *response.mutable_output();
  *(stream == 0 ? output.mutable_out() : output.mutable_err()) = bytes;
  return response;
}

Error InputClosed(pid_t pid) { return Fail("the standard input of process ", pid, " is closed"); }

}  // namespace

Result<> Task::Start(const Launch& launch, int input, int cgroup) {
  PipeEnds in;
  if (input < 0) {
    in = TRY(MakePipe(O_WRONLY, launch.user));
    input = in.theirs.get();
  }
  PipeEnds out = TRY(MakePipe(O_RDONLY, launch.user));
  PipeEnds err = TRY(MakePipe(O_RDONLY, launch.user));
  pid_ = TRY(Spawn(launch, {input, out.theirs.get(), err.theirs.get()}, cgroup));

  if (in.ours) input_.emplace(loop_, std::move(in.ours), [this] { WriteInput(); });
  outputs_[0].emplace(loop_, std::move(out.ours), [this] { ReadOutput(0); });
  outputs_[1].emplace(loop_, std::move(err.ours), [this] { ReadOutput(1); });
  ApplyBackPressure();
  return {};
}

void Task::Attach(const Client& client) {
  agent::Response started;
  started.mutable_started()->set_pid(pid_);
  client->Send(started);
  for (const Chunk& chunk : backlog_) client->Send(OutputResponse(chunk.stream, chunk.bytes));
  backlog_.clear();
  backlog_bytes_ = 0;

  readers_.push_back(client);
  client->OnChange([weak = weak_from_this()] {
    if (const auto task = weak.lock()) task->ApplyBackPressure();
  });
  if (exit_) DeliverExit();
}

size_t Task::ReadOutput(size_t stream) {
  std::optional<Pipe>& pipe = outputs_[stream];
  if (!pipe) return 0;
  const std::span<char> buffer = loop_.scratch();
  const ssize_t count = read(pipe->fd.get(), buffer.data(), buffer.size());
  if (count <= 0) {
    if (count == 0 || errno != EAGAIN) pipe.reset();
    return 0;
  }
  const std::string_view bytes(buffer.data(), count);
  if (std::ranges::any_of(readers_, &Connection::open)) {
    const agent::Response response = OutputResponse(stream, bytes);
    for (const Client& reader : readers_) reader->Send(response);
  } else if (!exit_delivered_) {
    Keep(stream, bytes);
  }
  return count;
}

void Task::Keep(size_t stream, std::string_view bytes) {
  // Chunks are kept few, so that their overhead is bounded too, and short, so that trimming is
  // cheap.
  constexpr size_t kMaxChunks = 1024;
  constexpr size_t kChunkBytes = 4096;
  if (backlog_.empty() || backlog_.back().stream != stream ||
      backlog_.back().bytes.size() >= kChunkBytes) {
    backlog_.push_back({stream, ""});
  }
  backlog_.back().bytes += bytes;
  backlog_bytes_ += bytes.size();

  while (backlog_bytes_ > kBacklogBytes || backlog_.size() > kMaxChunks) {
    std::string& oldest = backlog_.front().bytes;
    size_t excess = oldest.size();
    if (backlog_.size() <= kMaxChunks) excess = std::min(excess, backlog_bytes_ - kBacklogBytes);
    oldest.erase(0, excess);
    backlog_bytes_ -= excess;
    if (oldest.empty()) backlog_.pop_front();
  }
}

std::string Task::Backlog() const {
  std::string text;
  for (const Chunk& chunk : backlog_) text += chunk.bytes;
  return text;
}

void Task::ApplyBackPressure() {
  std::erase_if(readers_, [](const Client& reader) { return !reader->open(); });
  const bool congested = std::ranges::any_of(readers_, &Connection::congested);
  for (std::optional<Pipe>& pipe : outputs_) {
    if (pipe) pipe->watch.Want(congested ? 0 : uint32_t{EPOLLIN});
  }
}

void Task::OnExit(int status) {
  // All that the process wrote is in the pipes by now. Reading only as much as they hold keeps a
  // descendant that writes nonstop from holding up the end.
  for (size_t stream = 0; stream < outputs_.size(); ++stream) {
    const std::optional<Pipe>& pipe = outputs_[stream];
    int held = 0;
    if (pipe) ioctl(pipe->fd.get(), FIONREAD, &held);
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
