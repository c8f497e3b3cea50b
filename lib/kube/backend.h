// What carries a Client's verbs to an API server: HTTP, or in tests a server in memory.
#pragma once

#include <chrono>
#include <functional>
#include <stop_token>
#include <utility>
#include <vector>

#include "lib/kube/json.h"
#include "lib/kube/resource.h"

namespace ramet::kube {

enum class Verb { kGet, kCreate, kDryRunCreate, kUpdate, kPatch, kApply, kDelete };

// The object that each is given lasts only until it returns.
using ListVisitor = std::function<void(const Json& object)>;
using WatchVisitor = std::function<void(std::string_view type, const Json& object)>;

// Any HTTP request, for watches and the service proxy.
struct Request {
  std::string method = "GET";
  // Escaped already, with any query.
  std::string path;
  std::vector<std::pair<std::string, std::string>> headers;
  std::string body;
  // Unless it is empty, the file of this name is the body.
  std::string body_file;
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

// Client says what each verb means. A call ends with ECANCELED once `stop` is requested, and holds
// no lock while a visitor runs. Thread-safe.
class Backend {
 public:
  virtual ~Backend() = default;

  // A verb on one object. `body` is null for kGet, and the API's DeleteOptions for kDelete. To
  // create, `ref` has no name: that is in the body.
  virtual Result<Json> Call(Verb verb, const Ref& ref, Json body, const std::stop_token& stop) = 0;
  virtual Result<std::string> List(const Selector& selector, const ListVisitor& visit,
                                   const std::stop_token& stop) = 0;
  virtual Result<> Watch(const Selector& selector, const std::string& version,
                         const WatchVisitor& visit, const std::stop_token& stop) = 0;

  virtual Result<std::string> Send(const Request& request) {
    return Error{Cat(request.path, ": this API server is not reached by HTTP"), ENOTSUP};
  }
};

}  // namespace ramet::kube
