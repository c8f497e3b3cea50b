#include "operator/gateway/uploads.h"

#include <httplib.h>

#include "lib/base/retry.h"
#include "lib/http/connect.h"
#include "operator/gateway/exchange.h"

namespace ramet::op {
namespace {

constexpr std::chrono::hours kUploadUrlLifetime{4};
constexpr size_t kUploadPartBytes = size_t{1} << 20;

ConnectResult<BuildPtr> AuthorizeUpload(const Exchange& exchange, const std::string& upload) {
  const ClusterView& view = exchange.view;
  const auto parameter = [&](const char* name) { return exchange.request.get_param_value(name); };
  BuildPtr build;
  // Another replica's caches can be a moment ahead.
  RetryUntil(After(std::chrono::seconds(2)), {std::chrono::milliseconds(50)}, [&] {
    build = view.cluster.BuildWithUid(parameter("build"));
    return build && !view.tokens.Of(*build).empty();
  });
  if (!build) return ConnectError{"not_found", "the upload's TemplateBuild was not found"};
  if (view.tokens.Authorizes(*build, exchange.Header(http::kTokenHeader))) return build;
  if (!view.tokens.HasSigned(*build, upload + ":", ":" + parameter("expires"),
                             parameter("signature"))) {
    Audit("refuse", Build::kKind, *build, exchange.Caller());
    return ConnectError{"unauthenticated", "an upload needs its build's token or signature"};
  }
  TRY(CheckExpiry(parameter("expires")));
  return build;
}

}  // namespace

bool IsUploadName(std::string_view name) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_'; };
  return !name.empty() && name.size() <= 128 && std::ranges::all_of(name, allowed);
}

std::string SignedUploadPath(const Tokens& tokens, const Build& build, const std::string& upload) {
  const auto end = std::chrono::floor<std::chrono::seconds>(WallClock::now() + kUploadUrlLifetime);
  const std::string expires = Cat(end.time_since_epoch().count());
  const std::string signature = tokens.Sign(build, upload + ":", ":" + expires);
  if (signature.empty()) return "";
  return httplib::append_query_params(
      "/uploads/" + upload, {{"build", build.uid}, {"expires", expires}, {"signature", signature}});
}

ConnectResult<> ServeBuildUpload(const Exchange& exchange) {
  const std::string upload = exchange.Method();
  if (!IsUploadName(upload))
    return Invalid("an upload's name is 1 to 128 letters, digits, - and _");
  const BuildPtr build = TRY(AuthorizeUpload(exchange, upload));
  TRY(ClaimConnection(build->ns));
  UploadSite site = exchange.view.SiteOf(build->ns, upload);
  if (exchange.reader == nullptr) {
    exchange.Reply(site.IsPresent() ? R"({"present":true})" : R"({"present":false})");
    return {};
  }
  if (exchange.request.is_multipart_form_data()) return Invalid("the body must be a tar file");
  // The part, and the call that is made of it.
  const std::shared_ptr<void> held = ClientConnection::Current().Hold(3 * kUploadPartBytes);
  if (!held) return ConnectError{"resource_exhausted", "the gateway has no memory to spare"};
  ClientConnection::Current().AllowAnyBody();
  AuditFields details = exchange.Caller();
  details["path"] = upload;
  Audit("upload", Build::kKind, *build, details);

  std::string part;
  Result<> written;
  const bool whole = (*exchange.reader)([&](const char* data, size_t size) {
    if (part.append(data, size).size() >= kUploadPartBytes)
      written = site.Write(std::exchange(part, {}), /*last=*/false);
    return static_cast<bool>(written);
  });
  if (whole) written = site.Write(std::move(part), /*last=*/true);
  if (!written) return ToConnectError(written.error());
  if (!whole) return Invalid("the body ended early");
  exchange.Reply("{}");
  return {};
}

}  // namespace ramet::op
