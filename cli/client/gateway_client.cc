#include "cli/client/gateway_client.h"

#include <nlohmann/json.hpp>

#include "cli/client/gateway_proxy.h"
#include "cli/client/sandbox.h"
#include "lib/http/base64.h"
#include "lib/http/connect.h"

namespace ramet::cli {
namespace {

using namespace std::chrono_literals;
using kube::At;
using kube::Json;
using kube::StringAt;

constexpr auto kKeepaliveInterval = 20s;
constexpr auto kCallTimeout = 10s;
constexpr std::chrono::seconds kWakeTimeout = 30min;
// Long, since a process may be slow to read. Its stream of events is what detects a lost
// connection.
constexpr auto kInputTimeout = 7 * 24h;

// The gateway answers not_found if the process has exited, and invalid_argument if its input is
// closed.
bool IsGone(const Error& error) { return error.code == 404 || error.code == 400; }

Json Encode(TerminalSize size) { return {{"size", {{"cols", size.columns}, {"rows", size.rows}}}}; }

Result<> Dispatch(const http::Envelope& envelope, const ProcessHooks& hooks,
                  std::optional<int>& exit_code) {
  const Json message = TRY(kube::ParseJson(envelope.payload).In("the gateway's reply"));
  if (const Json& error = At(message, {"error"}); envelope.last && !error.is_null()) {
    return Error{Printable(StringAt(error, {"message"}), 2048),
                 StringAt(error, {"code"}) == "not_found" ? kNoSuchProgram : 0};
  }
  const Json& event = At(message, {"event"});
  if (event.contains("start")) TRY(hooks.on_start(kube::IntegerAt(event, {"start", "pid"})));
  for (const auto& [stream, fd] :
       {std::pair("stdout", 1), std::pair("stderr", 2), std::pair("pty", 1)}) {
    const std::string text = StringAt(event, {"data", stream});
    if (!text.empty()) TRY(hooks.on_output(fd, TRY(http::DecodeBase64(text).In("the output"))));
  }
  if (event.contains("end")) {
    exit_code = static_cast<int>(kube::IntegerAt(event, {"end", "exitCode"}));
  }
  return {};
}

}  // namespace

Result<GatewayClient> GatewayClient::Open(const Cluster& cluster, const std::string& name) {
  return Of(cluster, TRY(GetSandbox(cluster, name)));
}

Result<GatewayClient> GatewayClient::Of(const Cluster& cluster, const Json& sandbox) {
  TRY(CheckLive(cluster, sandbox));
  const std::string name = StringAt(sandbox, {"metadata", "name"});
  if (kube::BoolAt(sandbox, {"spec", "suspend"})) {
    return Fail("sandbox ", name, " is suspended; `kubectl ramet resume ", name, " -n ", cluster.ns,
                "` resumes it");
  }
  if (StringAt(sandbox, {"status", "readyTime"}).empty()) {
    return Fail("sandbox ", name, " is not running yet: ", DescribeState(sandbox), '\n',
                KubectlHint("wait --for=condition=Ready", cluster, name), " waits for it.");
  }
  return GatewayClient(cluster.client, StringAt(sandbox, {"metadata", "uid"}),
                       TRY(ReadToken(cluster, sandbox)),
                       StringAt(sandbox, {"status", "phase"}) == "Suspended");
}

Result<> GatewayClient::Wake() const {
  kube::Request request = RequestFor("/process.Process/List", "application/json");
  request.body = "{}";
  request.patience = kWakeTimeout;
  TRY(SendToGateway(client_, std::move(request)));
  return {};
}

Result<int> GatewayClient::Run(const ProcessSpec& spec, const ProcessHooks& hooks) const {
  Json body;
  body["stdin"] = spec.takes_input;
  body["process"]["cmd"] = spec.argv.at(0);
  body["process"]["args"] = std::vector(spec.argv.begin() + 1, spec.argv.end());
  body["process"]["envs"] = spec.env;
  if (!spec.directory.empty()) body["process"]["cwd"] = spec.directory;
  if (spec.terminal) body["pty"] = Encode(*spec.terminal);

  kube::Request request = RequestFor("/process.Process/Start", http::kConnectStreamType);
  if (!spec.user.empty()) request.headers.emplace_back(http::kUserHeader, spec.user);
  const std::optional<int> exit_code = TRY(Follow(std::move(request), body, hooks));
  if (!exit_code) return Fail("the gateway closed the stream");
  return *exit_code;
}

Result<> GatewayClient::Logs(bool console, bool follow, const ProcessHooks& hooks) const {
  TRY(Follow(RequestFor("/ramet.Sandbox/Logs", http::kConnectStreamType),
             {{"console", console}, {"follow", follow}}, hooks));
  return {};
}

Result<Json> GatewayClient::Usage() const {
  return kube::ParseJson(
      TRY(SendToGateway(client_, RequestFor("/ramet.Sandbox/Usage", "application/json"))));
}

Result<Json> GatewayClient::Decisions() const {
  return kube::ParseJson(
      TRY(SendToGateway(client_, RequestFor("/ramet.Sandbox/Decisions", "application/json"))));
}

Result<> GatewayClient::Tunnel(int socket, std::stop_token stop) const {
  kube::Request request = RequestFor("/ramet.Sandbox/Errand", "application/octet-stream");
  request.headers.insert(request.headers.end(),
                         {{"Connection", "Upgrade"}, {"Upgrade", http::kErrandProtocol}});
  request.upgrade_to = socket;
  request.stop = std::move(stop);
  TRY(SendToGateway(client_, std::move(request)));
  return {};
}

Result<> GatewayClient::Resize(int64_t pid, TerminalSize size) const {
  return Call("Update", pid, {{"pty", Encode(size)}}, kCallTimeout);
}

Result<std::optional<int>> GatewayClient::Follow(kube::Request request, const Json& body,
                                                 const ProcessHooks& hooks) const {
  request.body = http::EncodeEnvelope(kube::Serialize(body));
  request.headers.emplace_back("Keepalive-Ping-Interval", Cat(kKeepaliveInterval.count()));
  // On a connection that it means to keep, the API server closes the request's body when the reply
  // begins. Its proxy may still be reading that body, and then breaks off the reply.
  request.headers.emplace_back("Connection", "close");
  request.patience = suspended_ ? kWakeTimeout : 3 * kKeepaliveInterval;
  http::EnvelopeReader reader;
  std::optional<int> exit_code;
  bool ended = false;
  request.receive = [&](std::string_view bytes) -> Result<> {
    reader.Append(bytes);
    while (const std::optional<http::Envelope> envelope = TRY(reader.Next())) {
      TRY(Dispatch(*envelope, hooks, exit_code));
      ended = envelope->last;
    }
    return {};
  };
  const Result<std::string> sent = SendToGateway(client_, std::move(request));
  if (exit_code || ended) return exit_code;
  return sent ? Fail("the gateway closed the stream") : sent.error();
}

Result<> GatewayClient::SendInput(int64_t pid, std::string_view bytes) const {
  Json body;
  body["input"]["stdin"] = http::EncodeBase64(bytes);
  Result<> sent = Call("SendInput", pid, std::move(body), kInputTimeout);
  if (!sent && IsGone(sent.error())) return Error{sent.error().message, ENOTCONN};
  return sent;
}

Result<> GatewayClient::CloseInput(int64_t pid) const {
  const Result<> closed = Call("CloseStdin", pid, {}, kCallTimeout);
  return !closed && IsGone(closed.error()) ? Result<>() : closed;
}

Result<> GatewayClient::Signal(int64_t pid, const char* signal) const {
  const Result<> sent = Call("SendSignal", pid, {{"signal", Cat("SIGNAL_", signal)}}, kCallTimeout);
  return !sent && kube::IsNotFound(sent.error()) ? Result<>() : sent;
}

kube::Request GatewayClient::RequestFor(std::string path, const char* content_type) const {
  return {
      .path = std::move(path),
      .headers = {{"Content-Type", content_type},
                  {"Connect-Protocol-Version", "1"},
                  {http::kSandboxHeader, uid_},
                  {http::kTokenHeader, token_}},
  };
}

Result<> GatewayClient::Call(const char* method, int64_t pid, Json body,
                             std::chrono::seconds timeout) const {
  body["process"]["pid"] = pid;
  kube::Request request = RequestFor(Cat("/process.Process/", method), "application/json");
  request.body = kube::Serialize(body);
  request.patience = timeout;
  TRY(SendToGateway(client_, std::move(request)));
  return {};
}

}  // namespace ramet::cli
