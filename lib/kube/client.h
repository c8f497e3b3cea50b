// A client of the Kubernetes API, for any kind, in JSON.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lib/base/result.h"
#include "lib/kube/config.h"
#include "lib/kube/json.h"

namespace ramet::kube {

// When the server refuses a request, Error::code is the HTTP status, which is above every errno
// value. With any other code the request may or may not have taken effect.
inline bool IsForbidden(const Error& error) { return error.code == 403; }
inline bool IsNotFound(const Error& error) { return error.code == 404; }
// The name is taken, or a resourceVersion or UID is out of date.
inline bool IsConflict(const Error& error) { return error.code == 409; }
inline bool IsInvalid(const Error& error) { return error.code == 422; }

struct Resource {
  // "v1" or "group/version".
  std::string_view api_version;
  std::string_view plural;
};

inline constexpr Resource kDaemonSets{"apps/v1", "daemonsets"};
inline constexpr Resource kDeployments{"apps/v1", "deployments"};
inline constexpr Resource kEndpointSlices{"discovery.k8s.io/v1", "endpointslices"};
inline constexpr Resource kEvents{"events.k8s.io/v1", "events"};
inline constexpr Resource kLeases{"coordination.k8s.io/v1", "leases"};
inline constexpr Resource kNamespaces{"v1", "namespaces"};
inline constexpr Resource kNodes{"v1", "nodes"};
inline constexpr Resource kPods{"v1", "pods"};
inline constexpr Resource kSecrets{"v1", "secrets"};
inline constexpr Resource kServices{"v1", "services"};

// One object: `{kSecrets, "default", "token"}`. `ns` is empty for a kind without namespaces.
struct Ref {
  Resource resource;
  std::string ns;
  std::string name;
  // Such as "status".
  std::string subresource;
};

// Which objects to list or watch. An empty field selects everything.
struct Selector {
  Resource resource;
  std::string ns;
  std::string labels;
  std::string fields;
  // Asks for nothing but `metadata`.
  bool metadata_only = false;
};

struct DeleteOptions {
  // Preconditions, unless empty.
  std::string uid;
  std::string resource_version;
  // Or "Foreground" or "Orphan".
  std::string propagation = "Background";
  // For a Pod: without its grace period.
  bool at_once = false;
};

// Any request, for watches and the service proxy.
struct Request {
  std::string method = "GET";
  // Escaped already, with any query.
  std::string path;
  std::vector<std::pair<std::string, std::string>> headers;
  std::string body;
  // How long the server may stay silent.
  std::chrono::seconds patience{30};
  // If set, it gets a successful reply's body as that arrives. Its error ends the request.
  std::function<Result<>(std::string_view)> receive;
  // A stream socket. If the server switches protocols, bytes pass between the two until either
  // ends.
  int upgrade_to = -1;
  // Ends the request from another thread, with ECANCELED.
  std::stop_token stop;
};

// The path of an object, or with an empty name of its collection.
std::string PathOf(const Ref& ref);

class Transport;

// Thread-safe, and cheap to copy: copies share a pool of open connections. It waits and tries again
// when the server sends Retry-After. Making one sets SIGPIPE to be ignored.
class Client {
 public:
  // `agent` is the User-Agent, and the field manager of every write. Nothing is sent yet.
  static Result<Client> Create(const Config& config, const std::string& agent);

  // A copy whose calls all end with ECANCELED once `stop` is requested.
  Client Until(std::stop_token stop) const;

  Result<Json> Get(const Ref& ref) const;
  // Calls `visit` with each object, a page at a time. Returns the list's resourceVersion.
  Result<std::string> List(const Selector& selector,
                           const std::function<void(Json& object)>& visit) const;
  // Calls `visit` with each event after `version` (ADDED, MODIFIED, DELETED or BOOKMARK) until the
  // server ends the watch, after 5 to 10 minutes. Fails with 410 if `version` is too old.
  Result<> Watch(const Selector& selector, const std::string& version,
                 const std::function<void(std::string_view type, Json& object)>& visit) const;

  // Each write returns the object as it was stored. A resourceVersion in the metadata that is
  // sent makes the write conditional. Create refuses fields that the server doesn't know.
  Result<Json> Create(const Resource& resource, const std::string& ns, const Json& object,
                      bool dry_run = false) const;
  Result<Json> Update(const Ref& ref, const Json& object) const;
  // An object is a merge patch, in which null removes a field. An array is a JSON Patch.
  Result<Json> Patch(const Ref& ref, const Json& patch) const;
  // A forced server-side apply.
  Result<Json> Apply(const Ref& ref, const Json& object) const;
  // Returns the object if finalizers hold it, or else that or a Status.
  Result<Json> Delete(const Ref& ref, const DeleteOptions& options = {}) const;

  // Succeeds too if it is gone, or if a precondition says that it is another.
  Result<> Remove(const Ref& ref, const DeleteOptions& options = {}) const;

  // Returns the body of a 2xx reply, unless `receive` took it.
  Result<std::string> Send(Request request) const;

 private:
  explicit Client(std::shared_ptr<Transport> transport) : transport_(std::move(transport)) {}

  Result<Json> Write(const char* method, const std::string& path, const std::string& query,
                     const char* content_type, const Json& body) const;

  std::shared_ptr<Transport> transport_;
  std::stop_token stop_;
};

}  // namespace ramet::kube
