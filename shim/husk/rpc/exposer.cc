#include "shim/husk/rpc/exposer.h"

#include <httplib.h>

#include "lib/base/thread.h"

namespace ramet::husk {

Result<> ExposeMetrics(const HostPort& address, std::function<std::string()> render) {
  const auto server = std::make_shared<httplib::Server>();
  server->new_task_queue = [] { return new httplib::ThreadPool(2, /*max_n=*/8, /*mqr=*/64); };
  // In place of the library's SO_REUSEPORT, with which a port that is taken would be shared.
  server->set_socket_options([](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
  server->set_keep_alive_max_count(1);
  server->set_payload_max_length(1024);
  server->Get("/metrics",
              [render = std::move(render)](const httplib::Request&, httplib::Response& response) {
                response.set_content(render(), "text/plain; version=0.0.4; charset=utf-8");
              });
  if (!server->bind_to_port(address.host, address.port))
    return Errno("serve metrics at ", address.Format());
  Detach([server] { server->listen_after_bind(); });
  return {};
}

}  // namespace ramet::husk
