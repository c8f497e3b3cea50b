#include "operator/gateway/wire.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include "lib/base/fd.h"
#include "lib/base/log.h"

namespace ramet::op {
namespace {

constexpr std::chrono::seconds kReloadInterval{10};
constexpr size_t kLargestTlsWrite = size_t{1} << 20;

Result<std::shared_ptr<SSL_CTX>> LoadContext(const std::string& directory) {
  const std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX* raw = context.get();
  if (SSL_CTX_use_certificate_chain_file(raw, (directory + "/tls.crt").c_str()) != 1 ||
      SSL_CTX_use_PrivateKey_file(raw, (directory + "/tls.key").c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(raw) != 1) {
    std::array<char, 256> cause{};
    ERR_error_string_n(ERR_get_error(), cause.data(), cause.size());
    ERR_clear_error();
    return Fail("can't use tls.crt and tls.key in ", directory, ": ", cause.data());
  }
  SSL_CTX_set_min_proto_version(raw, TLS1_2_VERSION);
  // Without renegotiation, a writer never has to read.
  SSL_CTX_set_options(raw, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_mode(raw, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
  return context;
}

}  // namespace

Result<std::shared_ptr<SSL_CTX>> ServerCertificate::Context() {
  const std::scoped_lock lock(mutex_);
  if (context_ && Clock::now() < reload_at_) return context_;
  reload_at_ = After(kReloadInterval);
  const Result<std::shared_ptr<SSL_CTX>> loaded = LoadContext(directory_);
  if (loaded || !context_) return context_ = TRY(loaded);
  LogError(loaded.error());
  return context_;
}

Wire::Wire(int socket, SSL_CTX* context) : socket_(socket) {
  fcntl(socket, F_SETFL, fcntl(socket, F_GETFL) | O_NONBLOCK);
  if (context == nullptr) return;
  tls_ = SSL_new(context);
  if (tls_ == nullptr) throw std::bad_alloc();
  SSL_set_fd(tls_, socket);
  // The first read shakes hands.
  SSL_set_accept_state(tls_);
}

Wire::~Wire() {
  if (is_secure()) Shutdown(SHUT_WR);
  SSL_free(tls_);
}

bool Wire::AwaitInput(Deadline deadline) const {
  if (is_secure()) {
    const std::scoped_lock lock(mutex_);
    if (SSL_pending(tls_) > 0) return true;
  }
  return static_cast<bool>(Poll(socket_, POLLIN, deadline));
}

size_t Wire::Receive(std::span<char> buffer, Deadline deadline) {
  for (;;) {
    const auto [bytes, awaits] = TryReceive(buffer);
    if (awaits == 0 || !Poll(socket_, awaits, deadline)) return bytes;
  }
}

bool Wire::Send(std::string_view bytes, Clock::duration patience) {
  while (!bytes.empty()) {
    const auto [sent, awaits] = TrySend(bytes);
    if (sent == 0 && (awaits == 0 || !Poll(socket_, awaits, After(patience)))) return false;
    bytes.remove_prefix(sent);
  }
  return true;
}

void Wire::Shutdown(int how) {
  if (is_secure()) {
    const std::scoped_lock lock(mutex_);
    if (SSL_is_init_finished(tls_) && (SSL_get_shutdown(tls_) & SSL_SENT_SHUTDOWN) == 0)
      SSL_shutdown(tls_);
    ERR_clear_error();
  }
  shutdown(socket_, how);
}

Wire::Progress Wire::TryReceive(std::span<char> buffer) {
  if (is_secure()) {
    const std::scoped_lock lock(mutex_);
    return Interpret(SSL_read(tls_, buffer.data(), static_cast<int>(buffer.size())));
  }
  const ssize_t count = recv(socket_, buffer.data(), buffer.size(), 0);
  if (count >= 0) return {.bytes = static_cast<size_t>(count)};
  return errno == EAGAIN ? Progress{.awaits = POLLIN} : Progress{};
}

Wire::Progress Wire::TrySend(std::string_view bytes) {
  if (is_secure()) {
    const std::scoped_lock lock(mutex_);
    const auto size = static_cast<int>(std::min(bytes.size(), kLargestTlsWrite));
    return Interpret(SSL_write(tls_, bytes.data(), size));
  }
  const ssize_t count = send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (count >= 0) return {.bytes = static_cast<size_t>(count)};
  return errno == EAGAIN ? Progress{.awaits = POLLOUT} : Progress{};
}

Wire::Progress Wire::Interpret(int result) const {
  if (result > 0) return {.bytes = static_cast<size_t>(result)};
  const int error = SSL_get_error(tls_, result);
  ERR_clear_error();
  if (error == SSL_ERROR_WANT_READ) return {.awaits = POLLIN};
  return error == SSL_ERROR_WANT_WRITE ? Progress{.awaits = POLLOUT} : Progress{};
}

}  // namespace ramet::op
