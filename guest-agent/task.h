// A process that the agent started, with its standard streams.
#pragma once

#include <deque>
#include <optional>

#include "guest-agent/connection.h"
#include "guest-agent/spawn.h"

namespace ramet::guest {

// Output goes to every attached client, at the pace of the slowest. With none the process runs
// freely, and the latest kBacklogBytes wait for the next.
class Task : public std::enable_shared_from_this<Task> {
 public:
  static constexpr size_t kBacklogBytes = size_t{64} << 10;
  static constexpr size_t kMaxQueuedInputBytes = size_t{8} << 20;

  explicit Task(EventLoop& loop) : loop_(loop) {}

  // Called once, on a Task held by shared_ptr. With an `input` of -1 the process gets a pipe.
  Result<> Start(const Launch& launch, int input, int cgroup);

  // Each of these answers the client.
  void Attach(const Client& client);
  void Write(std::string data, const Client& client);
  void CloseInput(const Client& client);

  // Takes the status from waitpid. Clients get all that the process wrote and then its end, with
  // no wait for descendants that hold its pipes. Those are still read, so that they can write.
  void OnExit(int status);

  pid_t pid() const { return pid_; }
  const std::optional<agent::Exited>& exit() const { return exit_; }
  // Whether a client has been told of the exit.
  bool exit_delivered() const { return exit_delivered_; }
  bool output_open() const { return outputs_[0] || outputs_[1]; }
  // Both streams of the backlog, as they came.
  std::string Backlog() const;

 private:
  struct Pipe {
    Pipe(EventLoop& loop, Fd end, std::function<void()> handler)
        : fd(std::move(end)), watch(loop, fd.get(), std::move(handler)) {}
    Fd fd;
    EventLoop::Watch watch;
  };
  struct Chunk {
    size_t stream;
    std::string bytes;
  };
  struct QueuedInput {
    std::string data;
    Client client;
    size_t written = 0;
  };

  // Returns the number of bytes read.
  size_t ReadOutput(size_t stream);
  void Keep(size_t stream, std::string_view bytes);
  void ApplyBackPressure();
  void DeliverExit();
  void WriteInput();
  void DropInput();

  EventLoop& loop_;
  pid_t pid_ = 0;
  std::optional<agent::Exited> exit_;
  bool exit_delivered_ = false;

  // Standard output, then standard error.
  std::array<std::optional<Pipe>, 2> outputs_;
  std::vector<Client> readers_;
  std::deque<Chunk> backlog_;
  size_t backlog_bytes_ = 0;

  std::optional<Pipe> input_;
  std::vector<QueuedInput> queued_input_;
  bool input_closing_ = false;
};

}  // namespace ramet::guest
