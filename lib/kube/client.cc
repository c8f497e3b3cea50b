#include "lib/kube/client.h"

#include <csignal>
#include <nlohmann/json.hpp>

#include "lib/http/url.h"
#include "lib/kube/http/http_backend.h"

namespace ramet::kube {
namespace {

// The server takes an escaped slash for a real one, so such a name would reach another object.
Result<> CheckSegment(const char* what, const std::string& text) {
  if (text == "." || text == ".." || text.find_first_of("/%") != std::string::npos) {
    return Error{Cat('"', Printable(text), "\" is not a valid ", what), EINVAL};
  }
  return {};
}

}  // namespace

Result<Client> Client::Create(const Config& config, const std::string& agent) {
  const http::Url url = TRY(http::Url::Parse(config.server).In("the cluster's server"));
  // OpenSSL writes to sockets without MSG_NOSIGNAL.
  signal(SIGPIPE, SIG_IGN);
  // As in kubectl, credentials are never sent in the clear.
  const Config plain{.server = config.server, .proxy_url = config.proxy_url};
  return Client(std::make_shared<HttpBackend>(url.tls ? config : plain, agent));
}

Client Client::Until(std::stop_token stop) const {
  Client copy = *this;
  copy.stop_ = std::move(stop);
  return copy;
}

Result<Json> Client::Get(const Ref& ref) const { return Call(Verb::kGet, ref, nullptr); }

Result<std::string> Client::List(const Selector& selector, const ListVisitor& visit) const {
  TRY(Check(selector.ns));
  return backend_->List(selector, visit, stop_);
}

Result<> Client::Watch(const Selector& selector, const std::string& version,
                       const WatchVisitor& visit) const {
  TRY(Check(selector.ns));
  return backend_->Watch(selector, version, visit, stop_);
}

Result<Json> Client::Create(const Resource& resource, const std::string& ns, Json object,
                            bool dry_run) const {
  TRY(Check(ns));
  return backend_->Call(dry_run ? Verb::kDryRunCreate : Verb::kCreate, {resource, ns},
                        std::move(object), stop_);
}

Result<Json> Client::Update(const Ref& ref, Json object) const {
  return Call(Verb::kUpdate, ref, std::move(object));
}

Result<Json> Client::Patch(const Ref& ref, Json patch) const {
  return Call(Verb::kPatch, ref, std::move(patch));
}

Result<Json> Client::Apply(const Ref& ref, Json object) const {
  return Call(Verb::kApply, ref, std::move(object));
}

Result<Json> Client::Delete(const Ref& ref, const DeleteOptions& options) const {
  Json body;
  body["propagationPolicy"] = options.propagation;
  if (options.at_once) body["gracePeriodSeconds"] = 0;
  if (!options.uid.empty()) body["preconditions"]["uid"] = options.uid;
  if (!options.resource_version.empty()) {
    body["preconditions"]["resourceVersion"] = options.resource_version;
  }
  return Call(Verb::kDelete, ref, std::move(body));
}

Result<> Client::Remove(const Ref& ref, const DeleteOptions& options) const {
  const Result<Json> reply = Delete(ref, options);
  if (reply || IsNotFound(reply.error()) || IsConflict(reply.error())) return {};
  return reply.error();
}

Result<std::string> Client::Send(Request request) const {
  if (!request.stop.stop_possible()) request.stop = stop_;
  return backend_->Send(request);
}

Result<Json> Client::Call(Verb verb, const Ref& ref, Json body) const {
  if (ref.name.empty()) return Error{"the name is empty", EINVAL};
  TRY(Check(ref.ns));
  TRY(CheckSegment("name", ref.name));
  return backend_->Call(verb, ref, std::move(body), stop_);
}

Result<> Client::Check(const std::string& ns) const {
  if (stop_.stop_requested()) return Error{"the request was cancelled", ECANCELED};
  return CheckSegment("namespace", ns);
}

}  // namespace ramet::kube
