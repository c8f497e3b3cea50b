#include "cli/gateway.h"

#include <nlohmann/json.hpp>

#include "cli/sandbox.h"
#include "lib/http/base64.h"
#include "lib/http/connect.h"

namespace ramet::cli {
namespace {

using namespace std::chrono_literals;
using kube::At;
using kube::Json;
using kube::StringAt;

constexpr const char* kProxy = "/api/v1/namespaces/ramet-system/services/ramet-gateway:http/proxy";
constexpr auto kKeepaliveInterval = 20s;
constexpr auto kCallPatience = 10s;
constexpr std::chrono::seconds kWakePatience = 30min;
// A process may take its time over its input. The stream of its events shows that it is there.
constexpr auto kInputPatience = 7 * 24h;

// The API server answers for a gateway that it can't reach.
Error Explain(const Error& error) {
  const auto says = [&](const char* text) { return error.message.find(text) != std::string::npos; };
  if (says("services \"ramet-gateway") && kube::IsForbidden(error)) {
    return Fail(error.message, "\nRunning commands needs a Role in ramet-system that allows ",
                "`create` on services/proxy for ramet-gateway:http.");
  }
  if (says("\"ramet-gateway") || says("error trying to reach service")) {
    return Fail("can't reach Ramet's gateway: ", error.message,
                "\nCheck that ramet-operator is running, in the namespace ramet-system.");
  }
  return error;
}

// The gateway's not_found and invalid_argument.
bool IsGone(const Error& error) { return error.code == 404 || error.code == 400; }

Result<> Dispatch(const http::Envelope& envelope, const ProcessHooks& hooks,
                  std::optional<int>& exit_code) {
  const Json message = TRY(kube::ParseJson(envelope.payload).In("the gateway's reply"));
  if (const Json& error = At(message, {"error"}); envelope.last && !error.is_null()) {
    return Error{Printable(StringAt(error, {"message"}), 2048),
                 StringAt(error, {"code"}) == "not_found" ? kNoSuchProgram : 0};
  }
  const Json& event = At(message, {"event"});
  if (event.contains("start")) TRY(hooks.on_start(kube::IntegerAt(event, {"start", "pid"})));
  for (const auto& [stream, fd] : {std::pair("stdout", 1), std::pair("stderr", 2)}) {
    const std::string text = StringAt(event, {"data", stream});
    if (!text.empty()) TRY(hooks.on_output(fd, TRY(http::DecodeBase64(text).In("the output"))));
  }
  if (event.contains("end")) {
    exit_code = static_cast<int>(kube::IntegerAt(event, {"end", "exitCode"}));
  }
  return {};
}

}  // namespace

Result<std::string> ReadToken(const Cluster& cluster, const Json& object) {
  const kube::Ref ref{kube::kSecrets, cluster.ns, StringAt(object, {"status", "tokenSecretName"})};
  const Json secret =
      TRY(cluster.client.Get(ref).In("read the token of ", StringAt(object, {"metadata", "name"})));
  return http::DecodeBase64(StringAt(secret, {"data", "token"})).In(ref.name);
}

Result<> PingGateway(const kube::Client& client) {
  const Result<std::string> reply =
      client.Send({.path = Cat(kProxy, "/livez"), .patience = kCallPatience});
  return reply ? Result<>() : Explain(reply.error());
}

Result<std::string> SendToGateway(const kube::Client& client, kube::Request request) {
  request.method = "POST";
  request.path.insert(0, kProxy);
  Result<std::string> reply = client.Send(std::move(request));
  if (!reply) return Explain(reply.error());
  return reply;
}

Result<Gateway> Gateway::Open(const Cluster& cluster, const std::string& name) {
  const Json sandbox = TRY(GetLiveSandbox(cluster, name));
  if (kube::BoolAt(sandbox, {"spec", "suspend"})) {
    return Fail("sandbox ", name, " is suspended; `kubectl ramet resume ", name, " -n ", cluster.ns,
                "` resumes it");
  }
  if (StringAt(sandbox, {"status", "readyTime"}).empty()) {
    return Fail("sandbox ", name, " is not running yet: ", StateOf(sandbox), '\n',
                Kubectl("wait --for=condition=Ready", cluster, name), " waits for it.");
  }
  return Gateway(cluster.client, StringAt(sandbox, {"metadata", "uid"}),
                 TRY(ReadToken(cluster, sandbox)),
                 StringAt(sandbox, {"status", "phase"}) == "Suspended");
}

Result<> Gateway::Wake() const {
  kube::Request request = RequestFor("List", "application/json");
  request.body = "{}";
  request.patience = kWakePatience;
  TRY(SendToGateway(client_, std::move(request)));
  return {};
}

Result<int> Gateway::Run(const ProcessSpec& spec, const ProcessHooks& hooks) const {
  Json body;
  body["stdin"] = spec.takes_input;
  body["process"]["cmd"] = spec.argv.at(0);
  body["process"]["args"] = std::vector(spec.argv.begin() + 1, spec.argv.end());
  body["process"]["envs"] = spec.env;
  if (!spec.directory.empty()) body["process"]["cwd"] = spec.directory;

  kube::Request request = RequestFor("Start", http::kConnectStreamType);
  request.body = http::EncodeEnvelope(kube::Serialize(body));
  if (!spec.user.empty()) request.headers.emplace_back(http::kUserHeader, spec.user);
  request.headers.emplace_back("Keepalive-Ping-Interval", Cat(kKeepaliveInterval.count()));
  // On a connection that it means to keep, the API server closes the request's body when the reply
  // begins. Its proxy may still be reading that body, and then breaks off the reply.
  request.headers.emplace_back("Connection", "close");
  request.patience = asleep_ ? kWakePatience : 3 * kKeepaliveInterval;
  http::EnvelopeReader reader;
  std::optional<int> exit_code;
  request.receive = [&](std::string_view bytes) -> Result<> {
    reader.Append(bytes);
    while (const std::optional<http::Envelope> envelope = TRY(reader.Next())) {
      TRY(Dispatch(*envelope, hooks, exit_code));
    }
    return {};
  };
  const Result<std::string> sent = SendToGateway(client_, std::move(request));
  if (exit_code) return *exit_code;
  return sent ? Fail("the gateway closed the stream") : sent.error();
}

Result<> Gateway::SendInput(int64_t pid, std::string_view bytes) const {
  Json body;
  body["input"]["stdin"] = http::EncodeBase64(bytes);
  Result<> sent = Call("SendInput", pid, std::move(body), kInputPatience);
  if (!sent && IsGone(sent.error())) return Error{sent.error().message, ENOTCONN};
  return sent;
}

Result<> Gateway::CloseInput(int64_t pid) const {
  const Result<> closed = Call("CloseStdin", pid, {}, kCallPatience);
  return !closed && IsGone(closed.error()) ? Result<>() : closed;
}

Result<> Gateway::Signal(int64_t pid, const char* signal) const {
  const Result<> sent =
      Call("SendSignal", pid, {{"signal", Cat("SIGNAL_", signal)}}, kCallPatience);
  return !sent && kube::IsNotFound(sent.error()) ? Result<>() : sent;
}

kube::Request Gateway::RequestFor(const char* method, const char* content_type) const {
  return {
      .path = Cat("/process.Process/", method),
      .headers = {{"Content-Type", content_type},
                  {"Connect-Protocol-Version", "1"},
                  {http::kSandboxHeader, uid_},
                  {http::kTokenHeader, token_}},
  };
}

Result<> Gateway::Call(const char* method, int64_t pid, Json body,
                       std::chrono::seconds patience) const {
  body["process"]["pid"] = pid;
  kube::Request request = RequestFor(method, "application/json");
  request.body = kube::Serialize(body);
  request.patience = patience;
  TRY(SendToGateway(client_, std::move(request)));
  return {};
}

}  // namespace ramet::cli
