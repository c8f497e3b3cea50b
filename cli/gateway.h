// A sandbox's processes, reached through the API server's proxy to the operator's gateway.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "cli/command.h"

namespace ramet::cli {

struct TerminalSize {
  int columns = 80;
  int rows = 24;
};

struct ProcessSpec {
  std::vector<std::string> argv;
  std::map<std::string, std::string> env;
  // Empty means the image's.
  std::string directory;
  std::string user;
  // Without it, standard input is empty.
  bool takes_input = false;
  std::optional<TerminalSize> terminal;
};

// An error from either ends the stream, but not the process.
struct ProcessHooks {
  std::function<Result<>(int64_t pid)> on_start;
  // `fd` is 1 or 2.
  std::function<Result<>(int fd, std::string_view bytes)> on_output;
};

// An Error's code, for a program that isn't in the guest.
inline constexpr int kNoSuchProgram = ENOEXEC;

// The token of a Sandbox or a Branch.
Result<std::string> ReadToken(const Cluster& cluster, const kube::Json& object);
// Whether it answers at all.
Result<> PingGateway(const kube::Client& client);
// POSTs `request`, whose path is the gateway's own.
Result<std::string> SendToGateway(const kube::Client& client, kube::Request request);

// Thread-safe, and cheap to copy.
class Gateway {
 public:
  // Reads the sandbox and its token. Fails unless it is running, or a request would wake it.
  static Result<Gateway> Open(const Cluster& cluster, const std::string& name);
  // For a sandbox that has just been read.
  static Result<Gateway> Of(const Cluster& cluster, const kube::Json& sandbox);

  // Makes a request that has no other effect.
  Result<> Wake() const;

  // Starts a process and follows it to its end. Returns its exit code.
  Result<int> Run(const ProcessSpec& spec, const ProcessHooks& hooks) const;

  // The output of the sandbox's own command, or of its console.
  Result<> Logs(bool console, bool follow, const ProcessHooks& hooks) const;
  Result<kube::Json> Usage() const;
  // Joins a stream socket to a connection that carries an errand. Returns when either has ended.
  Result<> Carry(int socket, std::stop_token stop) const;

  Result<> Resize(int64_t pid, TerminalSize size) const;
  // Returns when the process has taken all of it. Fails with ENOTCONN if it never will.
  Result<> SendInput(int64_t pid, std::string_view bytes) const;
  Result<> CloseInput(int64_t pid) const;
  // Sends "SIGTERM" or "SIGKILL" to all of its tree. One that has ended is no error.
  Result<> Signal(int64_t pid, const char* signal) const;

 private:
  Gateway(const kube::Client& client, std::string uid, std::string token, bool asleep)
      : client_(client), uid_(std::move(uid)), token_(std::move(token)), asleep_(asleep) {}

  kube::Request RequestFor(std::string path, const char* content_type) const;
  // Returns the exit code, if there was one before the stream's proper end.
  Result<std::optional<int>> Follow(kube::Request request, const kube::Json& body,
                                    const ProcessHooks& hooks) const;
  Result<> Call(const char* method, int64_t pid, kube::Json body,
                std::chrono::seconds patience) const;

  kube::Client client_;
  std::string uid_;
  std::string token_;
  bool asleep_;
};

}  // namespace ramet::cli
