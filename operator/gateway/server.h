// The gateway's HTTP server: a thread for each connection, which a handler can take over.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "lib/base/result.h"

namespace httplib {
class ContentReader;
class Server;
struct Request;
struct Response;
}  // namespace httplib

namespace ramet::op {

// How many requests one namespace can have under way.
inline constexpr size_t kMaxRequests = 4096;

// A client's connection.
class ClientConnection {
 public:
  // The one that this thread serves.
  static ClientConnection& Current();
  virtual ~ClientConnection() = default;

  // Counts this request as the namespace's, until its answer has ended. False if that has had its
  // share. Without a claim, the connection is closed when another needs its place.
  virtual bool Claim(const std::string& ns) = 0;
  // Counts memory as that namespace's, until the result goes. Null if it has had its share.
  virtual std::shared_ptr<void> Hold(size_t bytes) = 0;
  // Otherwise the connection ends once a request has run to a few MiB.
  virtual void AllowAnyBody() = 0;
  // Otherwise it ends if the body stands still for half a minute.
  virtual void AllowPauses() = 0;
  // The server then neither answers this request nor reads another. Returns its headers, as they
  // came.
  virtual std::string Hijack() = 0;

  // One thread may read while another writes. Read waits for as long as the client stays connected,
  // and gives nothing once it has gone.
  virtual std::string_view Read(size_t most) = 0;
  virtual bool Write(std::string_view bytes) = 0;
  // As shutdown(2).
  virtual void Shutdown(int how) = 0;
  // Whether it is in TLS.
  virtual bool IsSecure() const = 0;
};

struct Listener {
  // HOST:PORT, or :PORT for all addresses.
  std::string address;
  // Has tls.crt and tls.key. Without one, it speaks plain HTTP.
  std::string tls_directory;
};

// Returns only if it can't serve.
Error ServeHttp(const std::vector<Listener>& listeners,
                const std::function<void(httplib::Server&)>& add_routes);

// For a process that is to end. From now on each connection closes after its next request. Returns
// once new ones should have stopped coming, and no request is under way.
void DrainHttp();

}  // namespace ramet::op
