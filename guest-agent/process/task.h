// A process that the agent started, with its standard streams.
#pragma once

#include <optional>

#include "guest-agent/base/connection.h"
#include "guest-agent/process/output_buffer.h"
#include "guest-agent/process/spawn.h"

namespace ramet::guest {

// Output goes to every attached client, at the pace of the quickest. One that falls kMaxLagBytes
// behind gets an error. While none is attached the process runs freely, and its latest output is
// kept for the next client. Output that is short enough is also kept whole, as its log: a client
// may hang up before it has read what it was sent, and come back after the exit.
class Task : public std::enable_shared_from_this<Task> {
 public:
  static constexpr size_t kMaxLagBytes = size_t{2} << 20;
  static constexpr size_t kMaxQueuedInputBytes = size_t{8} << 20;

  explicit Task(EventLoop& loop) : loop_(loop) {}

  // Call one of these two, once, on a Task held by shared_ptr. With an `input` of -1, standard
  // input is a pipe that Write feeds.
  Result<> Start(const SpawnSpec& spec, int input, int cgroup);
  Result<> StartOnTerminal(SpawnSpec spec, const agent::TerminalSize& size, int cgroup);

  Result<> Resize(const agent::TerminalSize& size) const;
  // Keeps its log however long the output gets. It goes on from the log of `predecessor`, if there
  // is one.
  void KeepLog(const Task* predecessor = nullptr) {
    keeps_log_ = true;
    if (predecessor != nullptr) log_ = predecessor->log_;
  }

  // Each of these answers the client.
  void Attach(const Client& client);
  void ShowLog(const Client& client, bool follow);
  void Write(std::string data, const Client& client);
  void CloseInput(const Client& client);

  // Takes the status from waitpid. Clients get all that the process wrote and then its end, with
  // no wait for descendants that hold its pipes. Those are still read, so that they can write.
  void OnExit(int status);

  pid_t pid() const { return pid_; }
  const std::optional<agent::Exited>& exit() const { return exit_; }
  // Whether a client has been told of the exit.
  bool exit_delivered() const { return exit_delivered_; }
  bool output_open() const { return outputs_[kOut] || outputs_[kErr] || outputs_[kTerminal]; }
  const OutputBuffer& unread_output() const { return unread_output_; }
  const std::optional<OutputBuffer>& log() const { return log_; }
  uint64_t output_bytes() const { return output_bytes_; }

 private:
  struct Pipe {
    Pipe(EventLoop& loop, Fd end, std::function<void()> handler)
        : fd(std::move(end)), watch(loop, fd.get(), std::move(handler)) {}
    Fd fd;
    EventLoop::Watch watch;
  };
  struct QueuedInput {
    std::string data;
    Client client;
    size_t written = 0;
  };

  // Returns the number of bytes read.
  size_t ReadOutput(Stream stream);
  void Replay(const OutputBuffer& buffer, const Client& client) const;
  void ApplyBackPressure();
  void DeliverExit();
  void WriteInput();
  void DropInput();

  EventLoop& loop_;
  pid_t pid_ = 0;
  std::optional<agent::Exited> exit_;
  bool exit_delivered_ = false;

  // Indexed by Stream.
  std::array<std::optional<Pipe>, 3> outputs_;
  std::vector<Client> readers_;
  OutputBuffer unread_output_;
  std::vector<Client> followers_;
  std::optional<OutputBuffer> log_ = OutputBuffer();
  bool keeps_log_ = false;
  uint64_t output_bytes_ = 0;

  std::optional<Pipe> input_;
  std::vector<QueuedInput> queued_input_;
  bool input_closing_ = false;
};

}  // namespace ramet::guest
