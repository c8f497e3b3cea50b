// One request to the gateway, and the sandbox that it may reach.
#pragma once

#include "operator/cluster/audit.h"
#include "operator/gateway/cluster_view.h"
#include "operator/gateway/protocol.h"
#include "operator/gateway/server.h"

namespace ramet::op {

// The port by which E2B's clients mean the gateway's own calls.
inline constexpr uint32_t kAgentPort = 49983;

// A VM that runs, or that a call would wake.
struct Target {
  SandboxPtr sandbox;
  NodeView node;
  // With no request in it yet.
  husk::CallRequest call;
  uint32_t agent_version = 0;
};

// One request to an agent.
class Relay {
 public:
  // `aftermath` goes at the end of the error for a deadline that has passed.
  Relay(std::unique_ptr<AgentCall> call, Deadline deadline, const char* aftermath)
      : call_(std::move(call)), deadline_(deadline), aftermath_(aftermath) {}

  // Calls `idle` every second, which returns whether the client is still there.
  ConnectResult<agent::Response> Next(const std::function<bool()>& idle);

 private:
  const std::unique_ptr<AgentCall> call_;
  const Deadline deadline_;
  const char* const aftermath_;
};

struct Exchange {
  const ClusterView& view;
  const httplib::Request& request;
  httplib::Response& response;
  // Null unless it is a POST, a PUT or a DELETE with a body.
  const httplib::ContentReader* reader = nullptr;
  // The memory that its body takes, which counts as its namespace's.
  mutable std::vector<std::shared_ptr<void>> held;

  std::string Header(const char* name) const;
  // The last part of its path.
  std::string Method() const;
  // From its headers, or else from a host name that begins "<port>-<UID>.".
  uint32_t Port() const;
  // For the audit log.
  AuditFields Caller() const;
  ConnectResult<std::string> User() const;
  bool ClientIsConnected() const;

  // The UID that its headers or its host name give, or empty.
  std::string SandboxUid() const;
  ConnectResult<Target> Authorize() const;
  // For a request that has proved its right to the sandbox in another way.
  ConnectResult<Target> Reach(const SandboxPtr& sandbox) const;
  // Only once it has been authorized.
  ConnectResult<std::string> ReadBody() const;

  // These two also write the audit log.
  ConnectResult<std::shared_ptr<Relay>> StartCall(const Target& target,
                                                  agent::Request agent_request) const;
  // Returns once the guest has started on the request.
  ConnectResult<std::unique_ptr<AgentStream>> OpenStream(const Target& target, agent::Errand errand,
                                                         Deadline deadline) const;

  void Reply(std::string json, int status = 200) const;
};

// For a request that has proved its right to something of this namespace's.
ConnectResult<> ClaimConnection(const std::string& ns);

// Each serves some routes, and leaves it to its caller to send an error.
// In calls.cc.
ConnectResult<> ServeProcess(const Exchange& exchange);
ConnectResult<> ServeFilesystem(const Exchange& exchange);
ConnectResult<> ServeLogs(const Exchange& exchange);
ConnectResult<> ServeUsage(const Exchange& exchange);
ConnectResult<> ServeDecisions(const Exchange& exchange);
// In branches.cc.
ConnectResult<> ServeBranch(const Exchange& exchange);
// In changes.cc.
ConnectResult<> ServeChanges(const Exchange& exchange);
// In files.cc.
ConnectResult<> ServeDownload(const Exchange& exchange);
ConnectResult<> ServeUpload(const Exchange& exchange);
// In input.cc.
ConnectResult<> ServeInputStream(const Exchange& exchange);
// In uploads.cc.
ConnectResult<> ServeBuildUpload(const Exchange& exchange);
// In tunnels.cc.
ConnectResult<> ServeErrand(const Exchange& exchange);
ConnectResult<> ServePort(const Exchange& exchange);

}  // namespace ramet::op
