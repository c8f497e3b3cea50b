#include "shim/store/resolve/resolve.h"

#include <httplib.h>

#include <nlohmann/json.hpp>

#include "lib/base/text.h"
#include "lib/http/client.h"
#include "lib/kube/json.h"

namespace ramet::resolve {
namespace {

constexpr size_t kMaxReplyBytes = size_t{1} << 20;
constexpr std::chrono::seconds kConnectTimeout{10};
// The same as skopeo's, since a registry chooses the manifest by them.
constexpr const char* kManifestTypes =
    "application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.v2+json, "
    "application/vnd.docker.distribution.manifest.v1+prettyjws, "
    "application/vnd.docker.distribution.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.oci.image.index.v1+json";

Result<httplib::Response> Send(const Query& query, const http::Url& url, httplib::Request request) {
  if (!url.tls && !query.trust.anybody) return Fail(url.Authority(), " has no TLS");
  http::Route route{.trust = query.trust};
  if (const std::string proxy = TRY(http::ProxyInEnvironment(url)); !proxy.empty()) {
    route.proxy = TRY(http::Proxy::Parse(proxy));
  }
  const auto client = TRY(http::MakeClient(url, std::move(route)));
  if (url.tls) http::RequireServer(http::ContextOf(*client), url.host, query.trust);
  client->set_connection_timeout(kConnectTimeout);
  client->set_payload_max_length(kMaxReplyBytes);
  request.path = (url.path.empty() ? "/" : url.path) + url.query;
  const httplib::Result reply = client->send(request);
  if (!reply) return Fail(url.Authority(), ": ", httplib::to_string(reply.error()));
  return *reply;
}

// By the distribution project's token protocol, in which an identity token is OAuth's refresh
// token.
Result<std::string> FetchToken(const Query& query, Challenge challenge) {
  http::Url realm = TRY(http::Url::Parse(challenge.parameters["realm"]));
  const std::string repository = query.name.substr(query.name.find('/') + 1);
  httplib::Params fields{{"scope", Cat("repository:", repository, ":pull")}};
  if (challenge.parameters.contains("service"))
    fields.emplace("service", challenge.parameters["service"]);
  httplib::Request request;
  if (query.login.identity_token.empty()) {
    request.method = "GET";
    realm.query +=
        Cat(realm.query.empty() ? '?' : '&', httplib::detail::params_to_query_str(fields));
    if (!query.login.auth.empty()) request.set_header("Authorization", "Basic " + query.login.auth);
  } else {
    fields.insert({{"grant_type", "refresh_token"},
                   {"refresh_token", query.login.identity_token},
                   {"client_id", "ramet"}});
    request.method = "POST";
    request.set_header("Content-Type", "application/x-www-form-urlencoded");
    request.body = httplib::detail::params_to_query_str(fields);
  }
  const httplib::Response response = TRY(Send(query, realm, request));
  if (response.status != httplib::OK_200) return Fail("no token: HTTP ", response.status);
  const kube::Json reply = TRY(kube::ParseJson(response.body));
  return kube::StringAt(reply, {reply.contains("token") ? "token" : "access_token"});
}

}  // namespace

Result<std::string> Resolve(const Query& query) {
  const std::string host = query.name.substr(0, query.name.find('/'));
  const std::string location = Cat(host == "docker.io" ? "registry-1.docker.io" : host, "/v2",
                                   query.name.substr(host.size()), "/manifests/", query.version);
  httplib::Request request;
  request.method = "HEAD";
  request.set_header("Accept", kManifestTypes);
  http::Url url = TRY(http::Url::Parse("https://" + location));
  Result<httplib::Response> first = Send(query, url, request);
  if (!first && query.trust.anybody) {
    url = TRY(http::Url::Parse("http://" + location));
    first = Send(query, url, request);
  }
  httplib::Response response = TRY(std::move(first));
  if (response.status == httplib::Unauthorized_401) {
    const Challenge challenge = ParseChallenge(response.get_header_value("WWW-Authenticate"));
    request.set_header("Authorization", challenge.scheme == "bearer"
                                            ? "Bearer " + TRY(FetchToken(query, challenge))
                                            : "Basic " + query.login.auth);
    response = TRY(Send(query, url, request));
  }
  if (response.status != httplib::OK_200) return Fail("HTTP ", response.status);
  return response.get_header_value("Docker-Content-Digest");
}

Challenge ParseChallenge(std::string_view header) {
  // Up to the first of `ends`, which it passes over.
  const auto take = [&](std::string_view ends) {
    const std::string_view part = header.substr(0, header.find_first_of(ends));
    header.remove_prefix(std::min(part.size() + 1, header.size()));
    return std::string(Trim(part));
  };
  using httplib::detail::case_ignore::to_lower;
  Challenge challenge{to_lower(take(" "))};
  while (!header.empty()) {
    const std::string key = to_lower(take("="));
    std::string value;
    if (header.starts_with('"')) {
      header.remove_prefix(1);
      value = take("\"");
    }
    challenge.parameters.emplace(key, value + take(","));
  }
  return challenge;
}

}  // namespace ramet::resolve
