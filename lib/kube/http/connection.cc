#include "lib/kube/http/connection.h"

#include <httplib.h>

#include <mutex>

#include "lib/base/fd.h"
#include "lib/base/text.h"
#include "lib/http/client.h"
#include "lib/http/relay.h"
#include "lib/kube/http/tls.h"

namespace ramet::kube {
namespace {

constexpr std::chrono::seconds kConnectTimeout{10};
constexpr size_t kMaxBodyBytes = size_t{256} << 20;
constexpr size_t kMaxErrorBodyBytes = size_t{1} << 20;

// A watch can be silent for minutes, so only the kernel can tell that its server has gone.
void KeepAlive(int socket) {
  httplib::set_socket_opt(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  httplib::set_socket_opt(socket, IPPROTO_TCP, TCP_KEEPIDLE, 20);
  httplib::set_socket_opt(socket, IPPROTO_TCP, TCP_KEEPINTVL, 5);
  httplib::set_socket_opt(socket, IPPROTO_TCP, TCP_KEEPCNT, 3);
}

Result<> SetBody(const Request& request, httplib::Request& message) {
  message.body = request.body;
  if (request.body_file.empty()) return {};
  const auto file = std::make_shared<httplib::detail::mmap>(request.body_file.c_str());
  if (!file->is_open()) return Errno("read ", request.body_file);
  message.content_length_ = file->size();
  message.content_provider_ = [file](size_t offset, size_t size, httplib::DataSink& sink) {
    return sink.write(file->data() + offset, std::min<size_t>(size, 1 << 20));
  };
  return {};
}

Result<> Receive(const Request& request, std::string_view bytes, Reply& reply) {
  const bool success = reply.status / 100 == 2;
  if (success && request.receive) return request.receive(bytes);
  const size_t limit = success ? kMaxBodyBytes : kMaxErrorBodyBytes;
  if (reply.body.size() + bytes.size() > limit) {
    return Error{Cat("the API server's reply is over ", FormatQuantity(limit), "B"), EMSGSIZE};
  }
  reply.body += bytes;
  return {};
}

class HttpConnection : public Connection {
 public:
  HttpConnection(const Config& config, http::Url url)
      : config_(config),
        url_(std::move(url)),
        tls_(config.tls_server_name.empty() ? url_.host : config.tls_server_name) {}

  Result<> Configure(const Credentials& credentials) {
    http::Route route{.trust = {config_.ca_pem, config_.skip_tls_verify},
                      .on_failure = [this](const Error& error) { proxy_failure_ = error; }};
    if (!config_.proxy_url.empty()) {
      route.proxy = TRY(http::Proxy::Parse(config_.proxy_url).In("the cluster's proxy-url"));
    }
    client_ = TRY(http::MakeClient(url_, std::move(route)));
    // TlsPolicy verifies the server, in the handshake.
    if (url_.tls) TRY(tls_.Apply(http::ContextOf(*client_), config_, credentials));
    client_->set_keep_alive(true);
    client_->set_path_encode(false);
    client_->set_connection_timeout(kConnectTimeout);
    client_->set_socket_options([this](int socket) { Adopt(socket); });
    return {};
  }

  Result<Reply> Send(const Request& request) override {
    Reply reply;
    Result<> received;
    bool upgraded = false;
    Clock::time_point last_heard = Clock::now();
    httplib::Request message;
    message.method = request.method;
    message.path = url_.path + request.path;
    message.headers.insert(request.headers.begin(), request.headers.end());
    TRY(SetBody(request, message));
    message.response_handler = [&](const httplib::Response& response) {
      reply.status = response.status;
      upgraded = request.upgrade_to >= 0 && reply.status == httplib::SwitchingProtocol_101;
      if (upgraded) http::PassBothWays(client_->socket(), tls_.session(), request.upgrade_to);
      return !upgraded;
    };
    message.content_receiver = [&](const char* data, size_t size, size_t, size_t) {
      received = Receive(request, {data, size}, reply);
      last_heard = Clock::now();
      return static_cast<bool>(received);
    };
    client_->set_read_timeout(request.patience);
    client_->set_write_timeout(request.patience);

    httplib::Response response;
    httplib::Error error = httplib::Error::Success;
    const std::stop_callback on_stop(request.stop, [this] { Interrupt(); });
    // OpenSSL misreports a call's result if the thread has older errors.
    ERR_clear_error();
    const bool sent = client_->send(message, response, error);
    if (request.stop.stop_requested()) return Error{"the request was cancelled", ECANCELED};
    if (upgraded) return Reply{.status = httplib::OK_200};
    if (!received) return received.error();
    if (!sent) return Explain(error, reply, Clock::now() - last_heard >= request.patience);
    reply.status = response.status;
    if (const auto seconds = ParseDecimal(response.get_header_value("Retry-After"))) {
      reply.retry_after = std::chrono::seconds(*seconds);
    }
    return reply;
  }

 private:
  // httplib's own stop() waits for a connect and misses a request that is about to start, so we
  // keep a descriptor of every socket that it makes, to shut down.
  void Adopt(int socket) {
    KeepAlive(socket);
    Result<Fd> copy = Duplicate(socket);
    const std::lock_guard lock(mutex_);
    socket_ = copy ? *std::move(copy) : Fd();
    if (interrupted_) shutdown(socket, SHUT_RDWR);
  }

  void Interrupt() {
    const std::lock_guard lock(mutex_);
    interrupted_ = true;
    if (socket_) shutdown(socket_.get(), SHUT_RDWR);
  }

  Error Explain(httplib::Error error, const Reply& reply, bool silent) {
    const std::string server = Cat("the API server at ", config_.server);
    const std::string refusal = tls_.TakeRefusal();
    if (!refusal.empty()) return {Cat(server, ": ", refusal), EPROTO};
    if (const std::optional<Error> failure = std::exchange(proxy_failure_, {})) {
      return {Cat("can't reach ", server, ": ", failure->message), ECONNREFUSED};
    }
    switch (error) {
      case httplib::Error::Connection:
      case httplib::Error::ConnectionTimeout:
        return {Cat("can't connect to ", server, config_.proxy_url.empty() ? "" : " by its proxy",
                    "; check that it is running and that the kubeconfig is the right one"),
                ECONNREFUSED};
      case httplib::Error::SSLConnection:
        return {Cat(server, " did not complete a TLS handshake"), EPROTO};
      case httplib::Error::InvalidHeaders:
        return {"a name or token can't be sent, since it has a control character", EINVAL};
      default:
        if (silent) return {Cat(server, " did not answer in time"), ETIMEDOUT};
        return {Cat("lost the connection to ", server), reply.status == 0 ? ECONNRESET : EPIPE};
    }
  }

  const Config& config_;
  const http::Url url_;
  TlsPolicy tls_;
  std::optional<Error> proxy_failure_;
  // Guards `socket_` and `interrupted_`.
  std::mutex mutex_;
  Fd socket_;
  bool interrupted_ = false;
  std::unique_ptr<httplib::ClientImpl> client_;
};

}  // namespace

std::string Escape(const std::string& text) { return httplib::encode_uri_component(text); }

Result<std::unique_ptr<Connection>> Connection::Create(const Config& config,
                                                       const Credentials& credentials) {
  auto connection = std::make_unique<HttpConnection>(config, TRY(http::Url::Parse(config.server)));
  TRY(connection->Configure(credentials));
  return {std::move(connection)};
}

}  // namespace ramet::kube
