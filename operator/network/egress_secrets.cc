#include "operator/network/egress_secrets.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "lib/base/log.h"
#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "lib/http/base64.h"

namespace ramet::op {
namespace {

constexpr const char* kAuthorityName = "ramet-egress-authority";
constexpr const char* kAuthorityComponent = "egress-authority";
// It is never replaced, since programs load their authorities once, and a Branch can be kept for
// any time.
constexpr std::chrono::years kAuthorityLifetime{50};
constexpr size_t kMaxValueBytes = 16 << 10;

// A file or an editor leaves a byte order mark before it, and a line's end after it.
Result<std::string> HeaderValue(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  text = Trim(text);
  if (text.size() > kMaxValueBytes) return Fail("is over 16 KiB");
  const auto is_control = [](unsigned char c) { return (c < ' ' && c != '\t') || c == 0x7f; };
  if (std::ranges::any_of(text, is_control))
    return Fail("has several lines or a control character, which no header can");
  return std::string(text);
}

Result<std::string> ValueOf(const husk::Egress::Header& header, const Result<SecretData>& secret) {
  if (!secret) return Fail("there is no Secret ", header.secret());
  const auto found = secret->find(header.key());
  if (found == secret->end()) return Fail("Secret ", header.secret(), " has no key ", header.key());
  Result<std::string> value = HeaderValue(found->second);
  if (value) return value;
  return Fail("key ", header.key(), " of Secret ", header.secret(), " ", value.error().message);
}

}  // namespace

EgressSecrets::Authority::Authority(const kube::Json& json)
    : Object(json),
      credential{kube::SecretValue(json, "tls.crt"), kube::SecretValue(json, "tls.key")} {}

EgressSecrets::EgressSecrets(const kube::Client& client, const Cluster& cluster,
                             const OnChange& on_change)
    : client_(client),
      cluster_(cluster),
      authorities_(
          client,
          {.resource = kube::kSecrets, .labels = Cat(kComponentLabel, "=", kAuthorityComponent)},
          {.on_error = LogError}),
      secrets_(client, {.resource = kube::kSecrets, .metadata_only = true},
               {.on_change =
                    [this, on_change](const auto& before, const auto& after) {
                      const kube::Object& secret = after ? *after : *before;
                      std::unique_lock lock(mutex_);
                      if (in_use_.erase(secret.key()) == 0) return;
                      lock.unlock();
                      on_change(secret.ns, secret.name);
                    },
                .on_error = LogError}) {}

Result<> EgressSecrets::Start(Deadline deadline) {
  authorities_.Start();
  return authorities_.WaitForSync(deadline);
}

Result<x509::Credential> EgressSecrets::AuthorityOf(const std::string& ns) {
  if (const auto cached = authorities_.Get(kube::KeyOf(ns, kAuthorityName)))
    return cached->credential;
  const auto now = WallClock::now();
  const x509::Credential made = TRY(
      x509::Make("Ramet " + ns, nullptr, now - std::chrono::years(1), now + kAuthorityLifetime));
  const kube::Json secret{
      {"apiVersion", "v1"},
      {"kind", "Secret"},
      {"metadata",
       {{"name", kAuthorityName}, {"labels", {{kComponentLabel, kAuthorityComponent}}}}},
      {"immutable", true},
      {"data",
       {{"tls.crt", http::EncodeBase64(made.certificate)},
        {"tls.key", http::EncodeBase64(made.key)}}}};
  const Result<kube::Json> created = client_.Create(kube::kSecrets, ns, secret);
  if (created) return authorities_.Remember(*created)->credential;
  if (!kube::IsConflict(created.error())) return created.error();
  return Authority(TRY(client_.Get({kube::kSecrets, ns, kAuthorityName}))).credential;
}

Result<std::string> EgressSecrets::VersionFor(const husk::Vm& vm) {
  if (vm.headers().empty()) return std::string();
  const kube::Cache<>& secrets = *TRY(secrets_.Get());
  std::string versions;
  for (const husk::Egress::Header& header : vm.headers()) {
    const std::string key = kube::KeyOf(vm.ref().ns(), header.secret());
    {
      const std::scoped_lock lock(mutex_);
      in_use_.insert(key);
    }
    const auto secret = secrets.Get(key);
    versions += Cat(key, "/", header.key(), "@", secret ? secret->resource_version : "", " ");
  }
  return Sha256(versions).substr(0, 16);
}

Result<husk::Credentials> EgressSecrets::Read(const husk::Vm& vm) {
  husk::Credentials credentials;
  if (vm.headers().empty()) return credentials;
  const x509::Credential authority = TRY(AuthorityOf(vm.ref().ns()));
  credentials.set_certificate(authority.certificate);
  credentials.set_private_key(authority.key);
  std::map<std::string, Result<SecretData>> secrets;
  std::set<std::pair<std::string, std::string>> seen;
  for (const husk::Egress::Header& header : vm.headers()) {
    if (!seen.emplace(header.secret(), header.key()).second) continue;
    if (!secrets.contains(header.secret()))
      secrets.emplace(header.secret(), cluster_.ReadSecret(vm.ref().ns(), header.secret()));
    const Result<SecretData>& secret = secrets.at(header.secret());
    if (!secret && !kube::IsNotFound(secret.error())) return secret.error();
    husk::Credentials::Value& value = *credentials.add_values();
    value.set_secret(header.secret());
    value.set_key(header.key());
    const Result<std::string> text = ValueOf(header, secret);
    text ? value.set_value(*text) : value.set_problem(text.error().message);
  }
  return credentials;
}

}  // namespace ramet::op
