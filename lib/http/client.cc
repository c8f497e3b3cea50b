#include "lib/http/client.h"

#include <httplib.h>

#include "lib/http/tunnel.h"

namespace ramet::http {
namespace {

// A proxy has to connect onwards within this time, too.
constexpr std::chrono::seconds kTunnelTimeout{30};

template <typename Client>
class Tunnelled final : public Client {
 public:
  Tunnelled(const Url& server, Proxy proxy, Route route)
      : Client(server.host, server.port),
        server_(server),
        proxy_(std::move(proxy)),
        route_(std::move(route)) {}

 private:
  bool create_and_connect_socket(typename Client::Socket& socket, httplib::Error& error) override {
    Result<Tunnel> tunnel = Connect().In("the proxy ", proxy_.url.Authority());
    if (!tunnel) {
      if (route_.on_failure) route_.on_failure(tunnel.error());
      error = httplib::Error::ProxyConnection;
      return false;
    }
    socket.sock = tunnel->socket.Release();
    relay_ = std::move(tunnel->relay);
    return true;
  }

  Result<Tunnel> Connect() {
    httplib::Error ignored{};
    Fd socket(httplib::detail::create_client_socket(
        proxy_.url.host, "", proxy_.url.port, this->address_family_, this->tcp_nodelay_,
        this->ipv6_v6only_, this->socket_options_, this->connection_timeout_sec_,
        this->connection_timeout_usec_, this->read_timeout_sec_, this->read_timeout_usec_,
        this->write_timeout_sec_, this->write_timeout_usec_, this->interface_, ignored));
    if (!socket) return Fail("can't connect to it");
    return OpenTunnel(std::move(socket), proxy_, route_.trust, server_, After(kTunnelTimeout));
  }

  const Url server_;
  const Proxy proxy_;
  const Route route_;
  std::jthread relay_;
};

template <typename Client>
std::unique_ptr<httplib::ClientImpl> Make(const Url& server, Route route) {
  if (!route.proxy) return std::make_unique<Client>(server.host, server.port);
  Proxy proxy = *route.proxy;
  if (server.tls || proxy.socks || proxy.url.tls) {
    return std::make_unique<Tunnelled<Client>>(server, std::move(proxy), std::move(route));
  }
  // Proxies commonly allow CONNECT only to port 443, and take plain requests themselves.
  auto client = std::make_unique<Client>(server.host, server.port);
  client->set_proxy(proxy.url.host, proxy.url.port);
  client->set_proxy_basic_auth(proxy.url.user, proxy.url.password);
  return client;
}

}  // namespace

Result<std::unique_ptr<httplib::ClientImpl>> MakeClient(const Url& server, Route route) {
  if (!server.tls) return Make<httplib::ClientImpl>(server, std::move(route));
  std::unique_ptr<httplib::ClientImpl> client = Make<httplib::SSLClient>(server, std::move(route));
  if (!client->is_valid()) return Fail("OpenSSL could not make a context");
  client->enable_server_certificate_verification(false);
  return client;
}

SSL_CTX* ContextOf(httplib::ClientImpl& client) {
  return static_cast<SSL_CTX*>(static_cast<httplib::SSLClient&>(client).tls_context());
}

}  // namespace ramet::http
