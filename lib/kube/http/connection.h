// One kept-alive HTTP connection to the API server. Internal to the client.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "lib/kube/backend.h"
#include "lib/kube/http/credentials.h"

namespace ramet::kube {

// For a path segment or a query value.
std::string Escape(const std::string& text);

struct Reply {
  int status = 0;
  std::optional<std::chrono::seconds> retry_after;
  std::string body;
};

// For one request at a time. It connects, and connects again, as it needs to.
class Connection {
 public:
  // `config` must outlive it. Of `credentials` it uses the certificate.
  static Result<std::unique_ptr<Connection>> Create(const Config& config,
                                                    const Credentials& credentials);
  virtual ~Connection() = default;

  // Any status is a Reply. ECONNRESET means that the connection broke before a reply began.
  virtual Result<Reply> Send(const Request& request) = 0;
};

}  // namespace ramet::kube
