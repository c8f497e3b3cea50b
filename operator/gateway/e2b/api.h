// E2B's control plane, over ordinary Sandboxes, Branches, pools and builds. docs/e2b.md says what
// it serves.
#pragma once

#include "lib/kube/cache.h"
#include "operator/cluster/audit.h"
#include "operator/gateway/cluster_view.h"

namespace ramet::op::e2b {

struct Call {
  std::string method;
  std::string path;
  std::vector<std::string> segments;
  // The URL of the gateway, as the client knows it.
  std::string origin;
  std::map<std::string, std::string> query;
  // For a list: the metadata that each sandbox must have.
  Labels metadata;
  std::string idempotency_key;
  AuditFields caller;
  std::function<bool()> client_is_connected;
  // The namespace of its API key.
  std::string ns;
};

struct Reply {
  int status = 204;
  std::string body;
  std::string next_token;
};

// An Error's code is its HTTP status, if it is 400 or more. Thread-safe.
class Api {
 public:
  // Guests' ports have host names in `domain`.
  Api(const kube::Client& client, const ClusterView& view, std::string domain);
  Result<> Start(Deadline deadline);

  // Sets the call's namespace.
  Result<> Authenticate(const std::string& key, Call& call) const;
  Result<Reply> Serve(const Call& call, const std::string& body) const;

 private:
  struct Key : kube::Object {
    explicit Key(const kube::Json& json);
    // Empty if the key is too short to be safe.
    std::string hash;
  };

  const kube::Client client_;
  const ClusterView& view_;
  const std::string domain_;
  kube::Cache<Key> keys_;
};

}  // namespace ramet::op::e2b
