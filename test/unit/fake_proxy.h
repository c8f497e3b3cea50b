// A proxy on loopback, which leads to a port of loopback whatever host it is asked for.
#pragma once

#include <arpa/inet.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <csignal>
#include <list>

#include "lib/http/base64.h"
#include "lib/http/relay.h"
#include "test/unit/kube/server.h"

namespace ramet {

class FakeProxy {
 public:
  // kNone asks nothing, so with TLS it is the front of a plain server.
  enum class Protocol : uint8_t { kConnect, kSocks, kNone };
  struct Options {
    Protocol protocol = Protocol::kConnect;
    // With the certificate "server".
    bool tls = false;
    // "user:password", or empty.
    std::string login;
  };

  // `target` ends in the port.
  FakeProxy(const std::string& target, Options options)
      : options_(std::move(options)), target_(std::stoi(target.substr(target.rfind(':') + 1))) {
    std::ignore = std::signal(SIGPIPE, SIG_IGN);
    SSL_CTX_use_certificate_chain_file(context_.get(), kube::PemPath("server.crt").c_str());
    SSL_CTX_use_PrivateKey_file(context_.get(), kube::PemPath("server.key").c_str(),
                                SSL_FILETYPE_PEM);
    sockaddr_in address = Loopback(0);
    socklen_t size = sizeof address;
    EXPECT_EQ(bind(listener_.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
    EXPECT_EQ(listen(listener_.get(), 16), 0);
    getsockname(listener_.get(), reinterpret_cast<sockaddr*>(&address), &size);
    host_ = Cat("127.0.0.1:", ntohs(address.sin_port));
    thread_ = std::jthread([this] {
      std::list<std::jthread> clients;
      while (Fd client{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
        clients.emplace_back(std::bind_front(&FakeProxy::Serve, this), std::move(client));
      }
    });
  }
  ~FakeProxy() { shutdown(listener_.get(), SHUT_RDWR); }

  const std::string& host() const { return host_; }

  // Each is "host:port".
  std::vector<std::string> asked() {
    const std::scoped_lock lock(mutex_);
    return asked_;
  }

 private:
  struct Peer {
    int fd;
    SSL* tls;

    std::string Read(size_t size) const {
      std::string bytes(size, '\0');
      for (char& c : bytes) {
        if ((tls != nullptr ? SSL_read(tls, &c, 1) : read(fd, &c, 1)) != 1) return "";
      }
      return bytes;
    }
    std::string ReadCounted() const { return Read(static_cast<uint8_t>(Read(1)[0])); }
    void Write(const std::string& bytes) const {
      if (tls != nullptr) SSL_write(tls, bytes.data(), static_cast<int>(bytes.size()));
      if (tls == nullptr) (void)WriteAll(fd, bytes);
    }
  };

  static sockaddr_in Loopback(uint16_t port) {
    return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  }

  // These two give what the client wants, or nothing if it is refused.
  std::string HearConnect(const Peer& peer) const {
    std::string request;
    for (std::string c; !request.ends_with("\r\n\r\n") && !(c = peer.Read(1)).empty();)
      request += c;
    const std::string header =
        Cat("Authorization: Basic ", http::EncodeBase64(options_.login), '\r');
    if (!request.starts_with("CONNECT ") ||
        (!options_.login.empty() && request.find(header) == std::string::npos)) {
      peer.Write("HTTP/1.1 407 Who\r\n\r\n");
      return "";
    }
    peer.Write("HTTP/1.1 200 OK\r\nVia: test\r\n\r\n");
    return request.substr(8, request.find(" HTTP/") - 8);
  }

  std::string HearSocks(const Peer& peer) const {
    using namespace std::string_literals;
    peer.Read(1);
    peer.ReadCounted();
    peer.Write(options_.login.empty() ? "\5\0"s : "\5\2"s);
    if (!options_.login.empty()) {
      peer.Read(1);
      const std::string user = peer.ReadCounted();
      const bool known = Cat(user, ':', peer.ReadCounted()) == options_.login;
      peer.Write(known ? "\1\0"s : "\1\1"s);
      if (!known) return "";
    }
    if (peer.Read(4) != "\5\1\0\3"s) return "";
    const std::string name = peer.ReadCounted(), port = peer.Read(2);
    peer.Write("\5\0\0\1\x7f\0\0\1\0\0"s);
    return Cat(name, ':', static_cast<uint8_t>(port[0]) << 8 | static_cast<uint8_t>(port[1]));
  }

  void Serve(const std::stop_token& stop, Fd client) {
    const std::stop_callback on_stop(stop, [&] { shutdown(client.get(), SHUT_RDWR); });
    const std::unique_ptr<SSL, decltype(&SSL_free)> session(
        options_.tls ? SSL_new(context_.get()) : nullptr, SSL_free);
    if (session && (SSL_set_fd(session.get(), client.get()) != 1 || SSL_accept(session.get()) != 1))
      return;
    if (const Peer peer{client.get(), session.get()}; options_.protocol != Protocol::kNone) {
      const std::string wanted =
          options_.protocol == Protocol::kSocks ? HearSocks(peer) : HearConnect(peer);
      if (wanted.empty()) return;
      const std::scoped_lock lock(mutex_);
      asked_.push_back(wanted);
    }
    const Fd server(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const sockaddr_in address = Loopback(target_);
    if (connect(server.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) {
      http::PassBothWays(client.get(), session.get(), server.get());
    }
  }

  const Options options_;
  const uint16_t target_;
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context_{SSL_CTX_new(TLS_server_method()),
                                                                   SSL_CTX_free};
  const Fd listener_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  std::string host_;
  std::mutex mutex_;
  std::vector<std::string> asked_;
  std::jthread thread_;
};

}  // namespace ramet
