// The addresses of namespaces' pods, to which sandboxes' ports are open.
#pragma once

#include "operator/api/sandbox_spec.h"
#include "operator/network/lazy_cache.h"
#include "proto/husk.pb.h"

namespace ramet::op {

// Thread-safe.
class Pods {
 public:
  // `on_change` gets a namespace whose addresses have changed.
  Pods(const kube::Client& client, const std::function<void(const std::string&)>& on_change);

  // For a port of a sandbox in `ns`.
  Result<husk::Clients> ClientsOf(const Port& port, const std::string& ns);

 private:
  struct Pod : kube::Object {
    explicit Pod(const kube::Json& json);
    std::vector<std::string> addresses;
  };

  LazyCache<Pod> pods_;
};

}  // namespace ramet::op
