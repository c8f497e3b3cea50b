#include "operator/gateway/exchange.h"

#include <httplib.h>

#include <charconv>
#include <nlohmann/json.hpp>

#include "lib/base/json_limits.h"
#include "lib/http/connect.h"
#include "operator/nodes/translate.h"

namespace ramet::op {
namespace {

// It decodes to less than an agent's largest frame.
constexpr size_t kMaxRequestBytes = size_t{3} << 20;
// About the most that a parser makes of one value.
constexpr size_t kJsonValueBytes = 128;
// How soon a silent call notices that its client has gone.
constexpr std::chrono::seconds kClientCheck{1};
constexpr std::chrono::milliseconds kKillDelay{100};
constexpr uint32_t kFirstVersionWithErrands = 3;

struct Host {
  uint32_t port = kAgentPort;
  std::string uid;
};

Host ParseHost(const std::string& host) {
  constexpr size_t kUidBytes = 36;
  uint32_t port = 0;
  const auto [end, error] = std::from_chars(host.data(), host.data() + host.size(), port);
  const size_t at = end - host.data() + 1;
  if (error != std::errc() || *end != '-' || host.find('.') != at + kUidBytes) return {};
  return {port, host.substr(at, kUidBytes)};
}

bool Authorizes(const Exchange& exchange, const Sandbox& sandbox) {
  const Tokens& tokens = exchange.view.tokens;
  if (tokens.Authorizes(sandbox, exchange.Header(http::kTokenHeader))) return true;
  return exchange.Port() != kAgentPort &&
         (tokens.AuthorizesPorts(sandbox, exchange.Header(http::kTrafficTokenHeader)) ||
          sandbox.Annotation(kPublicPortsAnnotation) == "true");
}

void AuditErrand(const Sandbox& sandbox, const agent::Errand& errand, AuditFields details) {
  static const std::map<agent::Errand::Kind, const char*> kActions = {
      {agent::Errand::READ, "download"}, {agent::Errand::READ_TREE, "download"},
      {agent::Errand::WRITE, "upload"},  {agent::Errand::WRITE_TREE, "upload"},
      {agent::Errand::MOVE, "move"},     {agent::Errand::REMOVE, "remove"},
      {agent::Errand::DIAL, "connect"}};
  if (!kActions.contains(errand.kind())) return;
  details.insert({{"user", errand.user()}, {"path", errand.path()}});
  if (errand.kind() == agent::Errand::DIAL) details["port"] = Cat(errand.number());
  Audit(kActions.at(errand.kind()), Sandbox::kKind, sandbox, details);
}

ConnectResult<husk::CallRequest> Prepare(const Target& target, agent::Request agent_request,
                                         AuditFields details) {
  const bool is_recent =
      agent_request.start().has_terminal() || agent_request.kind_case() >= agent::Request::kResize;
  if (is_recent && !target.call.console() && target.agent_version < kFirstVersionWithErrands) {
    return ConnectError{
        "unimplemented",
        "the sandbox descends from one that an earlier Ramet booted, whose agent has no "
        "terminals, files, ports or logs; start one from its image"};
  }
  const agent::Errand& errand = agent_request.errand();
  if ((errand.with_entries() || !errand.attributes().empty()) &&
      target.agent_version < kFullAgentVersion) {
    return ConnectError{"unimplemented",
                        "the sandbox descends from one that release 0.1.0 booted, whose agent has "
                        "no metadata of files or entries in events; start one from its image"};
  }
  const Sandbox& sandbox = *target.sandbox;
  if (agent_request.has_start()) {
    const agent::ProcessConfig& config = agent_request.start().config();
    details.insert({{"program", config.argv().args(0)}, {"user", config.user()}});
    Audit("run", Sandbox::kKind, sandbox, details);
  } else if (agent_request.has_attach() || agent_request.has_logs()) {
    if (agent_request.has_attach()) details["pid"] = Cat(agent_request.attach().pid());
    Audit("attach", Sandbox::kKind, sandbox, details);
  } else if (agent_request.has_errand()) {
    AuditErrand(sandbox, agent_request.errand(), std::move(details));
  }
  husk::CallRequest call = target.call;
  *call.mutable_request() = std::move(agent_request);
  return call;
}

}  // namespace

ConnectResult<agent::Response> Relay::Next(const std::function<bool()>& idle) {
  while (Clock::now() < deadline_) {
    auto response = call_->Next(std::min(deadline_, After(kClientCheck)));
    if (!response) return ToConnectError(response.error());
    if (auto& arrived = *response) {
      if (arrived->has_error()) return ToConnectError(arrived->error());
      return *std::move(arrived);
    }
    if (!idle()) return ConnectError{"canceled", "the client has gone"};
  }
  return ConnectError{"deadline_exceeded", Cat("Connect-Timeout-Ms has passed", aftermath_)};
}

ConnectResult<> ClaimConnection(const std::string& ns) {
  if (ClientConnection::Current().Claim(ns)) return {};
  return ConnectError{"resource_exhausted",
                      Cat("namespace ", ns, " has its full share of the gateway's connections, ",
                          "which is at most ", kMaxRequests)};
}

std::string Exchange::Header(const char* name) const { return request.get_header_value(name); }
std::string Exchange::Method() const { return request.path.substr(request.path.rfind('/') + 1); }
bool Exchange::ClientIsConnected() const { return !request.is_connection_closed(); }

uint32_t Exchange::Port() const {
  const size_t port =
      request.get_header_value_u64(http::kPortHeader, ParseHost(Header("Host")).port);
  return std::min<size_t>(port, UINT32_MAX);
}

// The API server's proxy passes on no user, but its own audit log has one under the same ID.
AuditFields Exchange::Caller() const {
  return {{"auditID", Header(http::kAuditHeader)},
          {"address", request.remote_addr},
          {"forwardedFor", Header("X-Forwarded-For")},
          {"userAgent", Header("User-Agent")}};
}

ConnectResult<std::string> Exchange::User() const {
  const std::string named = Header(http::kUserHeader);
  return ParseUser(named.empty() ? request.get_param_value("username") : named,
                   Header("Authorization"));
}

std::string Exchange::SandboxUid() const {
  const std::string uid = Header(http::kSandboxHeader);
  return uid.empty() ? ParseHost(Header("Host")).uid : uid;
}

ConnectResult<Target> Exchange::Authorize() const {
  const std::string uid = SandboxUid();
  if (uid.empty()) return Invalid(Cat(http::kSandboxHeader, " must have a Sandbox's UID"));
  const SandboxPtr sandbox = view.cluster.SandboxWithUid(uid);
  if (!sandbox || sandbox->deleting) {
    return ConnectError{"unavailable", Cat("sandbox ", Printable(uid, 64), " was not found")};
  }
  if (!Authorizes(*this, *sandbox)) {
    Audit("refuse", Sandbox::kKind, *sandbox, Caller());
    return ConnectError{"unauthenticated",
                        Cat(Port() == kAgentPort ? http::kTokenHeader : http::kTrafficTokenHeader,
                            " must have this sandbox's token")};
  }
  return Reach(sandbox);
}

ConnectResult<Target> Exchange::Reach(const SandboxPtr& sandbox) const {
  const std::string& uid = sandbox->uid;
  TRY(ClaimConnection(sandbox->ns));
  // A client can hear that it is Ready before the cache does, so the husk's word decides.
  const Status& status = sandbox->status;
  NodeView node = status.node_name.empty() ? view.NodeWith(uid) : view.GetNode(status.node_name);
  // A watch that is being replaced is back in a moment.
  if (node) node->WaitUntilConnected(std::min(After(std::chrono::seconds(1)), node->lost_at()));
  if (node && !node->connected() && !sandbox->finished()) {
    return ConnectError{"unavailable", Cat("node ", node->name(), " doesn't answer")};
  }
  const auto vm = node ? node->FindVm(uid) : nullptr;
  const husk::Vm::State state = vm ? vm->vm.state() : husk::Vm::ENDED;
  const bool may_wake = view.MayWake(*sandbox);
  if (sandbox->finished() ||
      (state != husk::Vm::RUNNING && !(state == husk::Vm::SUSPENDED && may_wake))) {
    return ConnectError{"unavailable", Cat("a running VM was not found for sandbox ", sandbox->name,
                                           " (", ReadyReason(status), ")")};
  }
  Target target{sandbox, std::move(node), {}, vm->vm.identity().version()};
  *target.call.mutable_ref() = RefOf(*sandbox);
  if (may_wake)
    *target.call.mutable_wake() = MakeResumeRequest(*sandbox, view.keys.Find(sandbox->ns));
  return target;
}

ConnectResult<std::string> Exchange::ReadBody() const {
  std::string body;
  size_t values = 0;
  size_t held_bytes = 0;
  const auto append = [&](const char* data, size_t size) {
    const auto begins_a_value = [](char c) { return c == ',' || c == '[' || c == '{'; };
    values += std::count_if(data, data + size, begins_a_value);
    // As text, and again in the call that is made of it.
    const size_t needed =
        2 * (body.size() + size) + std::min(values, kMaxJsonValues) * kJsonValueBytes;
    if (needed > held_bytes) {
      // In few steps, however small the pieces are that it comes in.
      const size_t more = std::max(needed - held_bytes, held_bytes / 4);
      held.push_back(ClientConnection::Current().Hold(more));
      if (!held.back()) return false;
      held_bytes += more;
    }
    body.append(data, size);
    return body.size() <= kMaxRequestBytes;
  };
  if (reader == nullptr) return body;
  if (!request.is_multipart_form_data() &&
      request.get_header_value_u64("Content-Length") <= kMaxRequestBytes && (*reader)(append)) {
    return body;
  }
  if (!held.empty() && !held.back()) {
    return ConnectError{"resource_exhausted",
                        "the namespace's requests have their full share of the gateway's memory"};
  }
  return Invalid("the body must be JSON, whole and of at most 3 MiB");
}

ConnectResult<std::shared_ptr<Relay>> Exchange::StartCall(const Target& target,
                                                          agent::Request agent_request) const {
  // The protocol allows ten digits.
  const std::chrono::milliseconds timeout(
      std::min<uint64_t>(request.get_header_value_u64("Connect-Timeout-Ms"), 9'999'999'999));
  const Deadline deadline = timeout.count() > 0 ? After(timeout) : kNoDeadline;
  const char* aftermath = "";
  if (agent_request.has_start() && timeout.count() > 0) {
    // A little later, so that the client hears of its timeout and not of a signal.
    agent_request.mutable_start()->set_timeout_ms((timeout + kKillDelay).count());
    aftermath = target.agent_version < kFullAgentVersion
                    ? "; the process runs on, since release 0.1.0 booted this guest"
                    : ", and the process is killed";
  }
  const husk::CallRequest call = TRY(Prepare(target, std::move(agent_request), Caller()));
  return std::make_shared<Relay>(target.node->data().Call(call), deadline, aftermath);
}

ConnectResult<std::unique_ptr<AgentStream>> Exchange::OpenStream(const Target& target,
                                                                 agent::Errand errand,
                                                                 Deadline deadline) const {
  agent::Request agent_request;
  *agent_request.mutable_errand() = std::move(errand);
  std::unique_ptr<AgentStream> stream = target.node->data().Converse(
      TRY(Prepare(target, std::move(agent_request), Caller())), deadline);
  const Result<agent::Response> first = stream->Next();
  if (!first) return ToConnectError(first.error());
  if (!first->has_started())
    return first->has_error() ? ToConnectError(first->error()) : UnexpectedResponse();
  return stream;
}

void Exchange::Reply(std::string json, int status) const {
  response.status = status;
  if (!json.empty()) response.set_content(std::move(json), "application/json");
}

}  // namespace ramet::op
