#include "lib/http/tunnel.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "lib/base/text.h"
#include "lib/http/base64.h"
#include "lib/http/relay.h"

namespace ramet::http {
namespace {

constexpr size_t kMaxReplyBytes = size_t{16} << 10;

// Takes no more than that, since what follows is the server's.
Result<std::string> ReadExactly(const Fd& socket, size_t size, Deadline deadline) {
  std::string bytes(size, '\0');
  for (size_t done = 0; done < size;) {
    TRY(Poll(socket.get(), POLLIN, deadline));
    const ssize_t count = read(socket.get(), &bytes[done], size - done);
    if (count <= 0) return Fail("it closed the connection");
    done += count;
  }
  return bytes;
}

Result<> AskByConnect(const Fd& socket, const Url& proxy, const Url& server, Deadline deadline) {
  const std::string target = server.Authority();
  std::string request = Cat("CONNECT ", target, " HTTP/1.1\r\nHost: ", target, "\r\n");
  if (!proxy.user.empty()) {
    request += Cat("Proxy-Authorization: Basic ",
                   EncodeBase64(Cat(proxy.user, ':', proxy.password)), "\r\n");
  }
  TRY(WriteAll(socket.get(), request + "\r\n"));
  std::string reply;
  while (!reply.ends_with("\n\r\n") && !reply.ends_with("\n\n")) {
    if (reply.size() > kMaxReplyBytes) return Fail("its reply is too long");
    reply += TRY(ReadExactly(socket, 1, deadline));
  }
  const std::string_view line = Split(reply, '\n')[0];
  const std::vector<std::string_view> words = Split(line, ' ');
  if (!line.starts_with("HTTP/") || words.size() < 2) return Fail("it doesn't speak HTTP");
  if (words[1].starts_with('2')) return {};
  return Fail("it answered ", Printable(line.substr(words[0].size()), 200),
              words[1] == "407" ? "; check the user and password in its URL" : "");
}

// RFC 1928 and RFC 1929.
enum Socks : char { kVersion = 5, kConnect = 1, kOpen = 0, kPassword = 2, kPasswordVersion = 1 };
enum SocksAddress : char { kIpv4 = 1, kName = 3, kIpv6 = 4 };

std::string Bytes(std::initializer_list<int> values) {
  std::string bytes;
  for (const int value : values) bytes += static_cast<char>(value);
  return bytes;
}

Result<std::string> Counted(const std::string& text) {
  if (text.size() > UINT8_MAX) return Fail("SOCKS has no room for a name or password that long");
  return static_cast<char>(text.size()) + text;
}

Result<> GreetSocks(const Fd& socket, const Url& proxy, Deadline deadline) {
  TRY(WriteAll(socket.get(), proxy.user.empty() ? Bytes({kVersion, 1, kOpen})
                                                : Bytes({kVersion, 2, kOpen, kPassword})));
  const std::string choice = TRY(ReadExactly(socket, 2, deadline));
  if (choice[0] != kVersion) return Fail("it doesn't speak SOCKS 5");
  if (choice[1] == kOpen) return {};
  if (choice[1] == kPassword) {
    const std::string user = TRY(Counted(proxy.user));
    const std::string password = TRY(Counted(proxy.password));
    TRY(WriteAll(socket.get(), Bytes({kPasswordVersion}) + user + password));
    if (TRY(ReadExactly(socket, 2, deadline))[1] == 0) return {};
  }
  return Fail("it refused us; check the user and password in its URL");
}

Result<std::string> SocksAddressOf(const std::string& host) {
  std::array<char, 16> address{};
  if (inet_pton(AF_INET, host.c_str(), address.data()) == 1)
    return Bytes({kIpv4}).append(address.data(), 4);
  if (inet_pton(AF_INET6, host.c_str(), address.data()) == 1)
    return Bytes({kIpv6}).append(address.data(), 16);
  return TRY(Counted(host)).insert(0, 1, kName);
}

Result<> AskBySocks(const Fd& socket, const Url& proxy, const Url& server, Deadline deadline) {
  const std::string address = TRY(SocksAddressOf(server.host));
  TRY(GreetSocks(socket, proxy, deadline));
  TRY(WriteAll(socket.get(),
               Bytes({kVersion, kConnect, 0}) + address + Bytes({server.port >> 8, server.port})));
  const std::string reply = TRY(ReadExactly(socket, 4, deadline));
  if (reply[1] != 0) return Fail("it could not connect (SOCKS error ", reply[1] & 0xff, ')');
  // Its own address and port follow.
  size_t length = reply[3] == kIpv4 ? 4 : 16;
  if (reply[3] == kName) length = static_cast<uint8_t>(TRY(ReadExactly(socket, 1, deadline))[0]);
  TRY(ReadExactly(socket, length + 2, deadline));
  return {};
}

using Session = std::unique_ptr<SSL, decltype(&SSL_free)>;

Result<Session> Handshake(const Fd& socket, const Url& proxy, const Trust& trust,
                          Deadline deadline) {
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_client_method()),
                                                                  SSL_CTX_free);
  if (context) RequireServer(context.get(), proxy.host, trust);
  Session session(SSL_new(context.get()), SSL_free);
  if (!session) return Fail("OpenSSL could not make a session");
  SSL_set_fd(session.get(), socket.get());
  SSL_set_tlsext_host_name(session.get(), proxy.host.c_str());
  fcntl(socket.get(), F_SETFL, fcntl(socket.get(), F_GETFL) | O_NONBLOCK);
  for (int result = 0; (result = SSL_connect(session.get())) != 1;) {
    const int error = SSL_get_error(session.get(), result);
    ERR_clear_error();
    if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE) {
      TRY(Poll(socket.get(), error == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT, deadline));
    } else if (const long verdict = SSL_get_verify_result(session.get()); verdict != X509_V_OK) {
      return Fail("its certificate is not trusted (", X509_verify_cert_error_string(verdict), ')');
    } else {
      return Fail("it did not complete a TLS handshake");
    }
  }
  return session;
}

// The server's TLS runs inside the proxy's, and OpenSSL's users want a descriptor for that.
Result<Tunnel> Unwrap(Fd socket, Session session) {
  auto [near, far] = TRY(SocketPair(SOCK_STREAM));
  const auto relay = [](const std::stop_token& stop, Fd proxy, Session tls, Fd local) {
    const std::stop_callback on_stop(stop, [&] { shutdown(local.get(), SHUT_RDWR); });
    PassBothWays(proxy.get(), tls.get(), local.get());
    shutdown(proxy.get(), SHUT_RDWR);
  };
  return Tunnel{std::move(near),
                std::jthread(relay, std::move(socket), std::move(session), std::move(far))};
}

}  // namespace

Result<Tunnel> OpenTunnel(Fd socket, const Proxy& proxy, const Trust& trust, const Url& server,
                          Deadline deadline) {
  Tunnel tunnel{std::move(socket)};
  if (proxy.url.tls) {
    Session session = TRY(Handshake(tunnel.socket, proxy.url, trust, deadline));
    tunnel = TRY(Unwrap(std::move(tunnel.socket), std::move(session)));
  }
  TRY((proxy.socks ? AskBySocks : AskByConnect)(tunnel.socket, proxy.url, server, deadline));
  return tunnel;
}

}  // namespace ramet::http
