#include "lib/kube/client.h"

#include <csignal>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "lib/kube/transport.h"

namespace ramet::kube {
namespace {

constexpr int kPageSize = 500;
// Several times the largest object that etcd stores.
constexpr size_t kMaxEventBytes = size_t{16} << 20;
constexpr const char* kJsonType = "application/json";

// The server takes an escaped slash for a real one, so such a name would reach another object.
Result<> CheckSegment(const char* what, const std::string& text) {
  if (text == "." || text == ".." || text.find_first_of("/%") != std::string::npos) {
    return Error{Cat('"', Printable(text), "\" is not a valid ", what), EINVAL};
  }
  return {};
}

Result<std::string> CollectionPath(const Resource& resource, const std::string& ns) {
  TRY(CheckSegment("namespace", ns));
  return PathOf({resource, ns});
}

Result<std::string> ObjectPath(const Ref& ref) {
  if (ref.name.empty()) return Error{"the name is empty", EINVAL};
  TRY(CheckSegment("namespace", ref.ns));
  TRY(CheckSegment("name", ref.name));
  return PathOf(ref);
}

// `metadata_kind` is what the reply's kind is to be if only metadata is wanted.
Result<Request> Select(const Selector& selector, const std::string& query,
                       const char* metadata_kind) {
  Request request{.path = Cat(TRY(CollectionPath(selector.resource, selector.ns)), '?', query)};
  if (!selector.labels.empty()) request.path += "&labelSelector=" + Escape(selector.labels);
  if (!selector.fields.empty()) request.path += "&fieldSelector=" + Escape(selector.fields);
  if (selector.metadata_only) {
    request.headers = {{"Accept", Cat(kJsonType, ";as=", metadata_kind, ";g=meta.k8s.io;v=v1")}};
  }
  return request;
}

Result<Json> ParseReply(std::string_view text) {
  Json json = TRY(ParseJson(text).In("the API server's reply"));
  if (!json.is_object()) return Error{"the API server's reply is not an object", EBADMSG};
  return json;
}

Result<> Dispatch(std::string_view line,
                  const std::function<void(std::string_view, Json&)>& visit) {
  Json event = TRY(ParseReply(line));
  const std::string type = StringAt(event, {"type"});
  Json& object = event["object"];
  if (type == "ERROR") {
    return Error{Printable(StringAt(object, {"message"})),
                 static_cast<int>(IntegerAt(object, {"code"}, 500))};
  }
  if (StringAt(object, {"metadata", "resourceVersion"}).empty()) {
    return Error{"the API server sent an event without a resourceVersion", EBADMSG};
  }
  visit(type, object);
  return {};
}

}  // namespace

std::string PathOf(const Ref& ref) {
  const bool is_core = ref.resource.api_version.find('/') == std::string_view::npos;
  std::string path = Cat(is_core ? "/api/" : "/apis/", ref.resource.api_version);
  if (!ref.ns.empty()) path += "/namespaces/" + Escape(ref.ns);
  path += Cat('/', ref.resource.plural);
  if (!ref.name.empty()) path += "/" + Escape(ref.name);
  if (!ref.subresource.empty()) path += "/" + ref.subresource;
  return path;
}

Result<Client> Client::Create(const Config& config, const std::string& agent) {
  const Url url = TRY(Url::Parse(config.server).In("the cluster's server"));
  // OpenSSL writes to sockets without MSG_NOSIGNAL.
  signal(SIGPIPE, SIG_IGN);
  // As in kubectl, credentials are never sent in the clear.
  const Config plain{.server = config.server, .proxy_url = config.proxy_url};
  return Client(std::make_shared<Transport>(url.tls ? config : plain, agent));
}

Client Client::Until(std::stop_token stop) const {
  Client copy = *this;
  copy.stop_ = std::move(stop);
  return copy;
}

Result<Json> Client::Get(const Ref& ref) const {
  return ParseReply(TRY(Send({.path = TRY(ObjectPath(ref))})));
}

Result<std::string> Client::List(const Selector& selector,
                                 const std::function<void(Json&)>& visit) const {
  std::string query = Cat("limit=", kPageSize);
  while (true) {
    Json page =
        TRY(ParseReply(TRY(Send(TRY(Select(selector, query, "PartialObjectMetadataList"))))));
    const std::string version = StringAt(page, {"metadata", "resourceVersion"});
    if (version.empty()) return Error{"the API server's reply is not a list", EBADMSG};
    for (Json& item : page["items"]) visit(item);
    const std::string next = StringAt(page, {"metadata", "continue"});
    if (next.empty()) return version;
    query = Cat("limit=", kPageSize, "&continue=", Escape(next));
  }
}

Result<> Client::Watch(const Selector& selector, const std::string& version,
                       const std::function<void(std::string_view, Json&)>& visit) const {
  // Random, so that watches which began together don't all come back together.
  const uint32_t seconds = 300 + arc4random_uniform(300);
  const std::string query = Cat("watch=true&allowWatchBookmarks=true&timeoutSeconds=", seconds,
                                "&resourceVersion=", Escape(version));
  Request request = TRY(Select(selector, query, "PartialObjectMetadata"));
  request.patience += std::chrono::seconds(seconds);
  std::string line;
  request.receive = [&](std::string_view bytes) -> Result<> {
    for (size_t end = 0; (end = bytes.find('\n')) != std::string_view::npos;) {
      line += bytes.substr(0, end);
      bytes.remove_prefix(end + 1);
      TRY(Dispatch(std::exchange(line, {}), visit));
    }
    line += bytes;
    if (line.size() > kMaxEventBytes) return Error{"a watch event is too long", EBADMSG};
    return {};
  };
  TRY(Send(std::move(request)));
  if (!line.empty()) return Error{"the watch ended in the middle of an event", EPIPE};
  return {};
}

Result<Json> Client::Create(const Resource& resource, const std::string& ns, const Json& object,
                            bool dry_run) const {
  // A field that the server doesn't know would otherwise be dropped in silence.
  const std::string query = Cat("fieldValidation=Strict", dry_run ? "&dryRun=All" : "");
  return Write("POST", TRY(CollectionPath(resource, ns)), query, kJsonType, object);
}

Result<Json> Client::Update(const Ref& ref, const Json& object) const {
  return Write("PUT", TRY(ObjectPath(ref)), "", kJsonType, object);
}

Result<Json> Client::Patch(const Ref& ref, const Json& patch) const {
  const char* type =
      patch.is_array() ? "application/json-patch+json" : "application/merge-patch+json";
  return Write("PATCH", TRY(ObjectPath(ref)), "", type, patch);
}

Result<Json> Client::Apply(const Ref& ref, const Json& object) const {
  return Write("PATCH", TRY(ObjectPath(ref)), "force=true", "application/apply-patch+yaml", object);
}

Result<Json> Client::Delete(const Ref& ref, const DeleteOptions& options) const {
  Json body;
  body["propagationPolicy"] = options.propagation;
  if (options.at_once) body["gracePeriodSeconds"] = 0;
  if (!options.uid.empty()) body["preconditions"]["uid"] = options.uid;
  if (!options.resource_version.empty()) {
    body["preconditions"]["resourceVersion"] = options.resource_version;
  }
  return Write("DELETE", TRY(ObjectPath(ref)), "", kJsonType, body);
}

Result<> Client::Remove(const Ref& ref, const DeleteOptions& options) const {
  const Result<Json> reply = Delete(ref, options);
  if (reply || IsNotFound(reply.error()) || IsConflict(reply.error())) return {};
  return reply.error();
}

Result<std::string> Client::Send(Request request) const {
  if (!request.stop.stop_possible()) request.stop = stop_;
  if (request.stop.stop_requested()) return Error{"the request was cancelled", ECANCELED};
  return transport_->Send(request);
}

Result<Json> Client::Write(const char* method, const std::string& path, const std::string& query,
                           const char* content_type, const Json& body) const {
  const std::string manager = "fieldManager=" + Escape(transport_->agent());
  return ParseReply(TRY(Send({
      .method = method,
      .path = Cat(path, '?', manager, query.empty() ? "" : "&", query),
      .headers = {{"Content-Type", content_type}},
      .body = Serialize(body),
  })));
}

}  // namespace ramet::kube
