// A sandbox's processes, reached through the API server's proxy to the operator's gateway.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "cli/client/cluster.h"
#include "cli/client/process.h"

namespace ramet::cli {

// Thread-safe, and cheap to copy.
class GatewayClient {
 public:
  // Reads the sandbox and its token. Fails unless it is running, or a request would wake it.
  static Result<GatewayClient> Open(const Cluster& cluster, const std::string& name);
  // For a sandbox that has just been read.
  static Result<GatewayClient> Of(const Cluster& cluster, const kube::Json& sandbox);

  // Wakes a sandbox that was suspended for being idle, by a request that has no other effect.
  Result<> Wake() const;

  // Starts a process and follows it to its end. Returns its exit code.
  Result<int> Run(const ProcessSpec& spec, const ProcessHooks& hooks) const;

  // The output of the sandbox's own command, or of its console.
  Result<> Logs(bool console, bool follow, const ProcessHooks& hooks) const;
  Result<kube::Json> Usage() const;
  Result<kube::Json> Decisions() const;
  // Copies bytes both ways between `socket` and an upgraded connection to a helper in the guest.
  // Returns when either has closed.
  Result<> Tunnel(int socket, std::stop_token stop) const;

  Result<> Resize(int64_t pid, TerminalSize size) const;
  // Returns when the process's pipe has taken all the bytes. Fails with ENOTCONN if the process has
  // exited or closed its input.
  Result<> SendInput(int64_t pid, std::string_view bytes) const;
  Result<> CloseInput(int64_t pid) const;
  // Sends "SIGTERM" or "SIGKILL" to the process and its descendants. It is no error if they have
  // exited.
  Result<> Signal(int64_t pid, const char* signal) const;

 private:
  GatewayClient(const kube::Client& client, std::string uid, std::string token, bool suspended)
      : client_(client), uid_(std::move(uid)), token_(std::move(token)), suspended_(suspended) {}

  kube::Request RequestFor(std::string path, const char* content_type) const;
  // Makes a streaming call, and passes its events to `hooks`. Returns the exit code, or nothing if
  // the stream ended properly without one.
  Result<std::optional<int>> Follow(kube::Request request, const kube::Json& body,
                                    const ProcessHooks& hooks) const;
  Result<> Call(const char* method, int64_t pid, kube::Json body,
                std::chrono::seconds timeout) const;

  kube::Client client_;
  std::string uid_;
  std::string token_;
  bool suspended_;
};

}  // namespace ramet::cli
