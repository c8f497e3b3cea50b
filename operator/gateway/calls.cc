// Connect's calls to a sandbox, with one reply or a stream of them.

#include <arpa/inet.h>
#include <httplib.h>

#include <nlohmann/json.hpp>

#include "lib/control/egress.h"
#include "lib/http/connect.h"
#include "operator/gateway/exchange.h"
#include "operator/gateway/filesystem.h"
#include "operator/gateway/process.h"

namespace ramet::op {
namespace {

using Messages = ConnectResult<std::vector<std::string>>;

struct Encoding {
  std::function<Messages(const agent::Response&)> encode;
  // Empty unless it is a stream.
  std::string_view keepalive;
};

Encoding ProcessEncoding(bool streaming) {
  return {[=](const agent::Response& response) -> Messages {
            return std::vector{TRY(EncodeResponse(response, streaming))};
          },
          streaming ? kKeepaliveEvent : ""};
}

Encoding OldGuestsProcessEncoding() {
  return {[modules = MissingModules()](const agent::Response& response) mutable -> Messages {
            std::vector<std::string> events;
            if (const auto note = modules.Explain(response)) {
              events.push_back(TRY(EncodeResponse(*note, /*streaming=*/true)));
            }
            events.push_back(TRY(EncodeResponse(response, /*streaming=*/true)));
            return events;
          },
          kKeepaliveEvent};
}

ConnectResult<> Stream(Relay& relay, const Encoding& encoding, Clock::duration interval,
                       httplib::DataSink& sink) {
  Deadline next_keepalive = After(interval);
  const auto send = [&](std::string_view json) {
    const std::string envelope = http::EncodeEnvelope(json);
    next_keepalive = After(interval);
    return sink.write(envelope.data(), envelope.size());
  };
  // Clients expect the start event first.
  bool started = false;
  const auto idle = [&] {
    return sink.is_writable() &&
           (!started || Clock::now() < next_keepalive || send(encoding.keepalive));
  };
  for (;; started = true) {
    const agent::Response response = TRY(relay.Next(idle));
    if (response.has_done()) return {};
    const std::vector<std::string> events = TRY(encoding.encode(response));
    if (!std::ranges::all_of(events, send)) return ConnectError{"canceled", "the client has gone"};
    if (response.has_exited()) return {};
  }
}

ConnectResult<> Serve(const Exchange& exchange, const Target& target, agent::Request agent_request,
                      Encoding encoding) {
  const std::shared_ptr<Relay> relay = TRY(exchange.StartCall(target, std::move(agent_request)));
  if (encoding.keepalive.empty()) {
    const agent::Response response = TRY(relay->Next([&] { return exchange.ClientIsConnected(); }));
    exchange.Reply(TRY(encoding.encode(response)).at(0));
    return {};
  }
  const std::chrono::seconds interval(std::clamp<size_t>(
      exchange.request.get_header_value_u64("Keepalive-Ping-Interval", 50), 1, 300));
  exchange.response.set_chunked_content_provider(
      http::kConnectStreamType,
      [=, encoding = std::move(encoding)](size_t, httplib::DataSink& sink) {
        const std::string last = EncodeEnd(Stream(*relay, encoding, interval, sink));
        if (!sink.write(last.data(), last.size())) return false;
        sink.done();
        return true;
      });
  return {};
}

kube::Json EncodeDecision(const husk::Decision& decision) {
  kube::Json json{
      {"verdict", husk::VerdictName(decision.verdict())},
      {"protocol", decision.protocol()},
      {"count", decision.count()},
      {"time", kube::FormatTime(kube::Time(std::chrono::nanoseconds(decision.at_unix_ns())))}};
  if (!decision.name().empty()) json["host"] = decision.name();
  if (const uint32_t address = htonl(decision.address()); address != 0) {
    std::array<char, INET_ADDRSTRLEN> text{};
    json["address"] = inet_ntop(AF_INET, &address, text.data(), text.size());
  }
  if (decision.port() != 0) json["port"] = decision.port();
  if (!decision.reason().empty()) json["reason"] = decision.reason();
  if (!decision.rule().empty()) json["rule"] = decision.rule();
  return json;
}

}  // namespace

ConnectResult<> ServeProcess(const Exchange& exchange) {
  const Target target = TRY(exchange.Authorize());
  const std::string method = exchange.Method();
  const std::string body = TRY(exchange.ReadBody());
  agent::Request agent_request = TRY(ParseRequest(method, body, TRY(exchange.User())));
  const bool streaming = IsStreaming(method);
  return Serve(exchange, target, std::move(agent_request),
               streaming && target.agent_version < kFullAgentVersion ? OldGuestsProcessEncoding()
                                                                     : ProcessEncoding(streaming));
}

ConnectResult<> ServeFilesystem(const Exchange& exchange) {
  const Target target = TRY(exchange.Authorize());
  const std::string body = TRY(exchange.ReadBody());
  agent::Request agent_request =
      TRY(ParseFileRequest(exchange.Method(), body, TRY(exchange.User())));
  const agent::Errand::Kind kind = agent_request.errand().kind();
  return Serve(exchange, target, std::move(agent_request),
               {std::bind_front(EncodeFileResponse, kind),
                kind == agent::Errand::WATCH ? kWatchKeepalive : ""});
}

ConnectResult<> ServeLogs(const Exchange& exchange) {
  Target target = TRY(exchange.Authorize());
  const kube::Json body = TRY(ParseBody(TRY(exchange.ReadBody()), /*streaming=*/true));
  target.call.set_console(kube::BoolAt(body, {"console"}));
  agent::Request agent_request;
  agent_request.mutable_logs()->set_follow(kube::BoolAt(body, {"follow"}));
  return Serve(exchange, target, std::move(agent_request), ProcessEncoding(/*streaming=*/true));
}

ConnectResult<> ServeUsage(const Exchange& exchange) {
  const Target target = TRY(exchange.Authorize());
  const Result<husk::Footprint> used = target.node->data().Measure(target.call.ref());
  if (!used) return ToConnectError(used.error());
  exchange.Reply(kube::Serialize({{"uniqueBytes", used->unique_bytes()},
                                  {"sharedBytes", used->shared_bytes()},
                                  {"shareBytes", used->share_bytes()},
                                  {"diskBytes", used->disk_bytes()}}));
  return {};
}

ConnectResult<> ServeDecisions(const Exchange& exchange) {
  const Target target = TRY(exchange.Authorize());
  if (target.node->capacity().revision() < husk::NETWORK_POLICY)
    return ConnectError{"unimplemented",
                        "its node's husk is too old to list decisions; upgrade it"};
  const Result<husk::Decisions> found = target.node->data().ListDecisions(target.call.ref());
  if (!found) return ToConnectError(found.error());
  kube::Json decisions = kube::Json::array();
  for (const husk::Decision& each : found->decisions()) decisions.push_back(EncodeDecision(each));
  exchange.Reply(kube::Serialize({{"decisions", decisions}}));
  return {};
}

}  // namespace ramet::op
