// The bytes of a client's connection, plain or in TLS.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "lib/base/result.h"
#include "lib/base/time.h"

struct ssl_ctx_st;
struct ssl_st;

namespace ramet::op {

// The files tls.crt and tls.key in a directory, as they are from time to time. Thread-safe.
class ServerCertificate {
 public:
  explicit ServerCertificate(std::string directory) : directory_(std::move(directory)) {}

  // While the files can't be used, as when only one has been replaced, the last good pair serves.
  Result<std::shared_ptr<ssl_ctx_st>> Context();

 private:
  const std::string directory_;
  std::mutex mutex_;  // Guards the next two.
  std::shared_ptr<ssl_ctx_st> context_;
  Deadline reload_at_;
};

// One thread may receive while another sends.
class Wire {
 public:
  // It speaks TLS unless `context` is null. `socket` stays the caller's.
  Wire(int socket, ssl_ctx_st* context);
  ~Wire();

  bool is_secure() const { return tls_ != nullptr; }

  // Whether Receive has something to work on by then.
  bool AwaitInput(Deadline deadline) const;
  // Gives zero if the client has gone, or has sent nothing by then.
  size_t Receive(std::span<char> buffer, Deadline deadline);
  // Fails if the client has gone, or takes nothing for `patience`.
  bool Send(std::string_view bytes, Clock::duration patience);
  // As shutdown(2).
  void Shutdown(int how);

 private:
  // How many bytes one try has moved. If none, the poll event to wait for, or zero at the end.
  struct Progress {
    size_t bytes = 0;
    short awaits = 0;
  };

  Progress TryReceive(std::span<char> buffer);
  Progress TrySend(std::string_view bytes);
  // Needs `mutex_` held.
  Progress Interpret(int result) const;

  const int socket_;
  mutable std::mutex mutex_;  // Guards the next, whose calls never block.
  ssl_st* tls_ = nullptr;
};

}  // namespace ramet::op
