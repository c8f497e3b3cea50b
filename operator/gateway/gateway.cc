#include "operator/gateway/gateway.h"

#include <httplib.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <thread>

#include "lib/http/connect.h"
#include "operator/gateway/branches.h"
#include "operator/gateway/process.h"
#include "operator/log.h"

namespace ramet::op {
namespace {

using namespace std::chrono_literals;
using httplib::Request;
using httplib::Response;

constexpr int kMaxConnections = 4096;
// It decodes to less than an agent's largest frame.
constexpr size_t kMaxRequestBytes = size_t{3} << 20;
// How long a client can leave output unread, as a pager does.
constexpr auto kWritePatience = 1h;
// How soon a silent call notices that its client has gone.
constexpr auto kClientCheck = 1s;
constexpr std::string_view kService = "/process.Process/";
constexpr std::string_view kBranchService = "/ramet.Branch/";

// A stream holds its thread for as long as its command runs, so no connection may queue for one,
// as it can in httplib's pool. One over the limit is closed.
class ThreadPerConnection final : public httplib::TaskQueue {
 public:
  bool enqueue(std::function<void()> serve) override {
    if (*open_ >= kMaxConnections) return false;
    ++*open_;
    std::thread([open = open_, serve = std::move(serve)] {
      serve();
      --*open;
    }).detach();
    return true;
  }
  void shutdown() override {}

 private:
  std::shared_ptr<std::atomic<int>> open_ = std::make_shared<std::atomic<int>>(0);
};

void Refuse(Response& response, const Refusal& refusal) {
  response.status = HttpStatus(refusal);
  response.set_content(EncodeRefusal(refusal), "application/json");
}

Refusal BadBody() {
  return {"invalid_argument", "the body must be JSON, whole, and of at most 3 MiB"};
}

// The VM that a request may talk to.
struct Target {
  NodePtr node;
  // With no request in it yet.
  husk::CallRequest call;
};

Result<Target, Refusal> Authorize(const World& world, const Request& request) {
  const std::string uid = request.get_header_value(http::kSandboxHeader);
  if (uid.empty()) {
    return Refusal{"invalid_argument", Cat(http::kSandboxHeader, " must have a Sandbox's UID")};
  }
  const SandboxPtr sandbox = world.cluster.WithUid(uid);
  if (!sandbox || sandbox->deleting) {
    return Refusal{"unavailable", Cat("sandbox ", Printable(uid, 64), " was not found")};
  }
  if (!world.tokens.Opens(*sandbox, request.get_header_value(http::kTokenHeader))) {
    return Refusal{"unauthenticated", Cat(http::kTokenHeader, " must have this sandbox's token")};
  }
  // A client can hear that it is Ready before the cache does, so the husk's word decides.
  const Status& status = sandbox->status;
  NodePtr node =
      status.node_name.empty() ? world.nodes.Holding(uid) : world.nodes.Get(status.node_name);
  if (node && !node->connected() && !sandbox->finished()) {
    return Refusal{"unavailable", Cat("node ", node->name(), " doesn't answer")};
  }
  const auto vm = node ? node->FindVm(uid) : std::nullopt;
  const husk::Vm::State state = vm ? vm->message.state() : husk::Vm::ENDED;
  const bool may_wake = !WishesOf(world, *sandbox).suspend;
  if (sandbox->finished() ||
      (state != husk::Vm::RUNNING && !(state == husk::Vm::SUSPENDED && may_wake))) {
    return Refusal{"unavailable", Cat("a running VM was not found for sandbox ", sandbox->name,
                                      " (", ReadyReason(status), ")")};
  }
  Target target{std::move(node)};
  *target.call.mutable_ref() = RefOf(*sandbox);
  if (may_wake) *target.call.mutable_wake() = MakeResumeRequest(world, *sandbox);
  return target;
}

// One request to an agent, on behalf of one HTTP request.
class Relay {
 public:
  Relay(const Target& target, agent::Request asked, const Request& request) {
    husk::CallRequest call = target.call;
    *call.mutable_request() = std::move(asked);
    call_ = target.node->Call(call);
    if (const uint64_t millis = request.get_header_value_u64("Connect-Timeout-Ms"); millis > 0) {
      // The protocol allows ten digits.
      deadline_ = After(std::chrono::milliseconds(std::min<uint64_t>(millis, 9'999'999'999)));
    }
  }

  // Calls `idle` every kClientCheck, which returns whether the client is still there.
  Result<agent::Response, Refusal> Next(const std::function<bool()>& idle) {
    while (Clock::now() < deadline_) {
      auto response = call_->Next(std::min(deadline_, After(kClientCheck)));
      if (!response) {
        const Error& error = response.error();
        return Refusal{error.code == EINVAL ? "invalid_argument" : "unavailable", error.message};
      }
      if (auto& arrived = *response) return *std::move(arrived);
      if (!idle()) return Refusal{"canceled", "the client has gone"};
    }
    return Refusal{"deadline_exceeded", "Connect-Timeout-Ms has passed"};
  }

 private:
  std::unique_ptr<AgentCall> call_;
  Deadline deadline_ = kNoDeadline;
};

Result<std::string, Refusal> ReadBody(const Request& request,
                                      const httplib::ContentReader& reader) {
  std::string body;
  const auto append = [&](const char* data, size_t size) {
    body.append(data, size);
    return body.size() <= kMaxRequestBytes;
  };
  if (request.is_multipart_form_data() || !reader(append)) return BadBody();
  return body;
}

// Checks all of a request, and reads its body only once its token has passed.
Result<std::pair<Target, agent::Request>, Refusal> Accept(const World& world,
                                                          const Request& request,
                                                          const httplib::ContentReader& reader) {
  Target target = TRY(Authorize(world, request));
  const std::string body = TRY(ReadBody(request, reader));
  const std::string user = TRY(ParseUser(request.get_header_value(http::kUserHeader),
                                         request.get_header_value("Authorization")));
  return std::pair(std::move(target),
                   TRY(ParseRequest(request.path.substr(kService.size()), body, user)));
}

// Sends events until the process has ended.
Result<std::monostate, Refusal> Stream(Relay& relay, Clock::duration keepalive,
                                       httplib::DataSink& sink) {
  Deadline next_keepalive = After(keepalive);
  const auto send = [&](std::string_view json) {
    const std::string envelope = http::EncodeEnvelope(json);
    next_keepalive = After(keepalive);
    return sink.write(envelope.data(), envelope.size());
  };
  // Clients expect the start event first.
  bool started = false;
  const auto idle = [&] {
    return sink.is_writable() &&
           (!started || Clock::now() < next_keepalive || send(kKeepaliveEvent));
  };
  while (true) {
    const agent::Response response = TRY(relay.Next(idle));
    if (!send(TRY(EncodeResponse(response, true))))
      return Refusal{"canceled", "the client has gone"};
    if (response.has_exited()) return {};
    started = true;
  }
}

void ServeStream(const Target& target, agent::Request asked, const Request& request,
                 Response& response) {
  const std::chrono::seconds keepalive(
      std::clamp<size_t>(request.get_header_value_u64("Keepalive-Ping-Interval", 50), 1, 300));
  auto relay = std::make_shared<Relay>(target, std::move(asked), request);
  response.set_chunked_content_provider(
      http::kConnectStreamType, [relay, keepalive](size_t, httplib::DataSink& sink) {
        const auto ended = Stream(*relay, keepalive, sink);
        const std::string last = http::EncodeEnvelope(
            ended ? "{}" : Cat(R"({"error":)", EncodeRefusal(ended.error()), "}"), true);
        if (!sink.write(last.data(), last.size())) return false;
        sink.done();
        return true;
      });
}

Result<std::string, Refusal> Answer(const Target& target, agent::Request asked,
                                    const Request& request) {
  Relay relay(target, std::move(asked), request);
  return EncodeResponse(TRY(relay.Next([&] { return !request.is_connection_closed(); })), false);
}

void ServeProcess(const World& world, const Request& request, Response& response,
                  const httplib::ContentReader& reader) {
  auto accepted = Accept(world, request, reader);
  if (!accepted) {
    Refuse(response, accepted.error());
    return;
  }
  auto& [target, asked] = *accepted;
  if (IsStreaming(request.path.substr(kService.size()))) {
    ServeStream(target, std::move(asked), request, response);
  } else if (const auto answer = Answer(target, std::move(asked), request)) {
    response.set_content(*answer, "application/json");
  } else {
    Refuse(response, answer.error());
  }
}

void ServeBranch(const World& world, const Request& request, Response& response,
                 const httplib::ContentReader& reader) {
  const BranchCall call{.method = request.path.substr(kBranchService.size()),
                        .uid = request.get_header_value(http::kBranchHeader),
                        .token = request.get_header_value(http::kTokenHeader),
                        .digest = request.get_header_value(http::kDigestHeader),
                        .offset = request.get_header_value_u64(http::kOffsetHeader),
                        .other_uid = request.get_header_value(http::kOtherBranchHeader),
                        .other_token = request.get_header_value(http::kOtherTokenHeader)};
  auto answer = AnswerBranchCall(world, call, [&] { return ReadBody(request, reader); });
  if (!answer) return Refuse(response, answer.error());
  response.set_content(*std::move(answer),
                       call.method == "Read" ? "application/octet-stream" : "application/json");
}

void AddRoutes(const World& world, httplib::Server& server) {
  server.set_pre_routing_handler([](const Request& request, Response& response) {
    const std::string service = request.path.substr(0, request.path.rfind('/') + 1);
    if ((request.method == "POST" && (service == kService || service == kBranchService)) ||
        (request.method == "GET" && (request.path == "/health" || request.path == "/livez"))) {
      return httplib::Server::HandlerResponse::Unhandled;
    }
    Refuse(response, {"unimplemented", Cat(request.method, " ", Printable(request.path, 128),
                                           " is not implemented")});
    return httplib::Server::HandlerResponse::Handled;
  });
  // httplib refuses a Content-Length that is too large by itself, with no body.
  server.set_error_handler([](const Request&, Response& response) {
    if (response.status == httplib::PayloadTooLarge_413) Refuse(response, BadBody());
  });
  // It listens only once the caches are filled, so this serves both of a pod's probes.
  server.Get("/livez", [](const Request&, Response& response) {
    response.set_content("ok\n", "text/plain");
  });
  server.Get("/health", [&world](const Request& request, Response& response) {
    if (const auto target = Authorize(world, request)) {
      response.status = 204;
    } else {
      Refuse(response, target.error());
    }
  });
  server.Post(Cat(kService, ":method"), [&world](const Request& request, Response& response,
                                                 const httplib::ContentReader& reader) {
    ServeProcess(world, request, response, reader);
  });
  server.Post(Cat(kBranchService, ":method"), [&world](const Request& request, Response& response,
                                                       const httplib::ContentReader& reader) {
    ServeBranch(world, request, response, reader);
  });
}

}  // namespace

Error ServeGateway(const World& world, const std::string& address) {
  const size_t colon = address.rfind(':');
  const std::string_view digits = std::string_view(address).substr(colon + 1);
  uint16_t port = 0;
  if (colon == std::string::npos ||
      std::from_chars(digits.begin(), digits.end(), port).ptr != digits.end() || port == 0) {
    return Fail("the gateway's address must be HOST:PORT, not ", address);
  }
  httplib::Server server;
  server.new_task_queue = [] { return new ThreadPerConnection; };
  // httplib's default, SO_REUSEPORT, would let a second operator share the port unnoticed.
  server.set_socket_options(
      [](int socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
  server.set_payload_max_length(kMaxRequestBytes);
  server.set_keep_alive_max_count(SIZE_MAX);
  // Longer than the API server's proxy keeps an idle connection, so that it never sends on one that
  // is being closed.
  server.set_keep_alive_timeout(120);
  server.set_read_timeout(30s);
  server.set_write_timeout(kWritePatience);
  AddRoutes(world, server);
  if (!server.bind_to_port(address.substr(0, colon), port)) return Errno("listen on ", address);
  LogInfo(Cat("the gateway listens on ", address));
  server.listen_after_bind();
  return Errno("accept connections on ", address);
}

}  // namespace ramet::op
