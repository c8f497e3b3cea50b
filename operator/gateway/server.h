// The gateway's HTTP server: a thread for each connection, which a handler can take over.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "lib/base/result.h"

namespace httplib {
class ContentReader;
class Server;
struct Request;
struct Response;
}  // namespace httplib

namespace ramet::op {

inline constexpr int kMaxConnections = 4096;

// A client's connection.
class Wire {
 public:
  // The one that this thread serves.
  static Wire& Current();
  virtual ~Wire() = default;

  // It was accepted beyond kMaxConnections, only to be told so.
  virtual bool surplus() const = 0;
  // Otherwise the connection ends once a request has run to a few MiB.
  virtual void AllowAnyBody() = 0;
  // The server then neither answers this request nor reads another. Returns its head, as it came.
  virtual std::string TakeOver() = 0;

  // One thread may use each of these two. Read gives nothing at the end, however long that takes.
  virtual std::string_view Read(size_t most) = 0;
  virtual bool Write(std::string_view bytes) = 0;
  // As shutdown(2).
  virtual void Shut(int how) = 0;
};

// `address` is HOST:PORT. Returns only if it can't serve.
Error ServeHttp(const std::string& address,
                const std::function<void(httplib::Server&)>& add_routes);

}  // namespace ramet::op
