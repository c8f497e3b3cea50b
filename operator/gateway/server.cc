#include "operator/gateway/server.h"

#include <httplib.h>

#include <charconv>
#include <thread>

#include "lib/base/log.h"
#include "operator/gateway/connections.h"

namespace ramet::op {
namespace {

using namespace std::chrono_literals;

constexpr size_t kSpareConnections = 512;
// For one namespace's requests, as text and parsed.
constexpr size_t kMaxHeldBytes = size_t{256} << 20;
constexpr size_t kMaxHeaderBytes = size_t{64} << 10;
constexpr size_t kMaxBodyBytes = size_t{8} << 20;
constexpr auto kReadTimeout = 30s;
constexpr auto kLongestPause = 24h;
// How long a client can leave output unread, as a pager does.
constexpr auto kWriteTimeout = 1h;
// Longer than the API server's proxy keeps an idle connection, so that it never sends on one that
// is being closed.
constexpr auto kIdleTimeout = 120s;

thread_local ClientConnection* current = nullptr;

std::string PeerAddress(int socket) {
  sockaddr_storage peer{};
  socklen_t size = sizeof peer;
  std::array<char, NI_MAXHOST> host{};
  auto* generic = reinterpret_cast<sockaddr*>(&peer);
  if (getpeername(socket, generic, &size) == 0) {
    getnameinfo(generic, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  }
  return host.data();
}

class Socket final : public httplib::Stream, public ClientConnection {
 public:
  Socket(Connections::Entry& entry, FairShare& memory) : entry_(entry), memory_(memory) {}

  bool AwaitRequest() {
    entry_.Release();
    headers_.clear();
    allowance_ = kMaxBodyBytes;
    read_timeout_ = kReadTimeout;
    return !hijacked_ && (is_readable() || Poll(fd_, POLLIN, After(kIdleTimeout)));
  }

  bool Claim(const std::string& ns) override { return entry_.Claim(ns); }
  std::shared_ptr<void> Hold(size_t bytes) override { return memory_.TryTake(entry_.ns(), bytes); }
  void AllowAnyBody() override { allowance_ = SIZE_MAX; }
  void AllowPauses() override { read_timeout_ = kLongestPause; }
  std::string Hijack() override {
    hijacked_ = true;
    return headers_;
  }
  std::string_view Read(size_t most) override { return Take(most, kNoDeadline); }
  bool Write(std::string_view bytes) override {
    while (!bytes.empty()) {
      const ssize_t count = send(fd_, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      if (count < 0 && (errno != EAGAIN || !wait_writable())) return false;
      bytes.remove_prefix(std::max<ssize_t>(count, 0));
    }
    return true;
  }
  void Shutdown(int how) override { shutdown(fd_, how); }

  bool is_readable() const override { return !unread_.empty(); }
  bool wait_readable() const override {
    return is_readable() || Poll(fd_, POLLIN, After(read_timeout_));
  }
  bool wait_writable() const override {
    return static_cast<bool>(Poll(fd_, POLLOUT, After(kWriteTimeout)));
  }
  bool is_peer_alive() const override { return !Poll(fd_, POLLRDHUP, Clock::now()); }

  ssize_t read(char* to, size_t size) override {
    const bool in_headers = !headers_.ends_with("\r\n\r\n");
    if (hijacked_ || allowance_ == 0 || (in_headers && headers_.size() >= kMaxHeaderBytes))
      return -1;
    const std::string_view bytes = Take(std::min(size, allowance_), After(read_timeout_));
    // httplib would take a plain end for that of a body, and so part of a file for all of it.
    if (bytes.empty()) return -1;
    allowance_ -= bytes.size();
    if (in_headers) headers_ += bytes;
    return static_cast<ssize_t>(bytes.copy(to, size));
  }
  ssize_t write(const char* from, size_t size) override {
    return !hijacked_ && Write({from, size}) ? static_cast<ssize_t>(size) : -1;
  }

  void get_remote_ip_and_port(std::string& ip, int& /*port*/) const override {
    ip = entry_.address();
  }
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  socket_t socket() const override { return fd_; }
  time_t duration() const override { return 0; }

 private:
  std::string_view Take(size_t most, Deadline deadline) {
    if (unread_.empty() && Poll(fd_, POLLIN, deadline)) {
      buffer_.resize(std::clamp<size_t>(most, 4096, size_t{64} << 10));
      const ssize_t count = recv(fd_, buffer_.data(), buffer_.size(), 0);
      unread_ = {buffer_.data(), static_cast<size_t>(std::max<ssize_t>(count, 0))};
    }
    const std::string_view bytes = unread_.substr(0, most);
    unread_.remove_prefix(bytes.size());
    return bytes;
  }

  Connections::Entry& entry_;
  FairShare& memory_;
  const int fd_ = entry_.socket();
  std::string buffer_;
  std::string_view unread_;
  std::string headers_;
  size_t allowance_ = 0;
  Clock::duration read_timeout_ = kReadTimeout;
  bool hijacked_ = false;
};

// httplib takes "identity" for an unknown compression. And after a POST or DELETE that has no body,
// it would drain the next request as one.
void Normalize(httplib::Request& request) {
  if (request.get_header_value("Content-Encoding") == "identity") {
    request.headers.erase("Content-Encoding");
  }
  if (!request.has_header("Content-Length") && !request.has_header("Transfer-Encoding")) {
    request.set_header("Content-Length", "0");
  }
}

// A stream holds its thread for as long as its command runs, so no connection may queue for one,
// as it can in httplib's pool. It lasts as long as the process, as those threads may.
class Server final : public httplib::Server {
  // On the thread that accepts.
  bool process_and_close_socket(socket_t fd) override {
    if (auto entry = connections_.Admit(Fd(fd), PeerAddress(fd))) {
      std::thread([this, entry = std::move(entry)] { Converse(*entry); }).detach();
    }
    return true;
  }

  void Converse(Connections::Entry& entry) {
    // A stream can be silent for days, so only the kernel can tell that its client has gone.
    httplib::set_socket_opt(entry.socket(), SOL_SOCKET, SO_KEEPALIVE, 1);
    httplib::set_socket_opt(entry.socket(), IPPROTO_TCP, TCP_KEEPIDLE, 60);
    Socket socket(entry, memory_);
    current = &socket;
    for (bool closed = false; !closed && socket.AwaitRequest();) {
      if (!process_request(socket, entry.address(), 0, "", 0, false, closed, Normalize)) break;
    }
    current = nullptr;
  }

  Connections connections_{kMaxRequests, kSpareConnections};
  FairShare memory_{kMaxHeldBytes};
};

class NoQueue final : public httplib::TaskQueue {
 public:
  bool enqueue(std::function<void()> admit) override {
    admit();
    return true;
  }
  void shutdown() override {}
};

}  // namespace

ClientConnection& ClientConnection::Current() { return *current; }

Error ServeHttp(const std::string& address,
                const std::function<void(httplib::Server&)>& add_routes) {
  const size_t colon = address.rfind(':');
  const std::string_view digits = std::string_view(address).substr(colon + 1);
  uint16_t port = 0;
  if (colon == std::string::npos ||
      std::from_chars(digits.begin(), digits.end(), port).ptr != digits.end() || port == 0) {
    return Fail("the gateway's address must be HOST:PORT, not ", address);
  }
  Server& server = *new Server;
  server.new_task_queue = [] { return new NoQueue; };
  // httplib's default, SO_REUSEPORT, would let a second operator share the port unnoticed.
  server.set_socket_options(
      [](int socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
  server.set_payload_max_length(SIZE_MAX);
  // It only tells clients these.
  server.set_keep_alive_timeout(kIdleTimeout.count());
  server.set_keep_alive_max_count(INT32_MAX);
  add_routes(server);
  if (!server.bind_to_port(address.substr(0, colon), port)) return Errno("listen on ", address);
  LogInfo(Cat("the gateway listens on ", address));
  server.listen_after_bind();
  return Errno("accept connections on ", address);
}

}  // namespace ramet::op
