#include "operator/auth/tokens.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <nlohmann/json.hpp>

#include "lib/base/log.h"
#include "lib/base/random.h"
#include "lib/base/sha256.h"
#include "lib/http/base64.h"

namespace ramet::op {
namespace {

using kube::Json;

constexpr size_t kTokenBytes = 32;

// With part of the UID, since the Secret of an earlier object of this name may still exist.
std::string SecretName(const kube::Object& owner) {
  return Cat(owner.name, "-token-", owner.uid.substr(0, 8));
}

bool Matches(std::string_view right, std::string_view given) {
  return !right.empty() && given.size() == right.size() &&
         CRYPTO_memcmp(right.data(), given.data(), right.size()) == 0;
}

}  // namespace

Tokens::Secret::Secret(const Json& json) : Object(json), token(kube::SecretValue(json, "token")) {}

Tokens::Tokens(const kube::Client& client,
               const std::function<void(const std::string& uid)>& on_deleted)
    : client_(client),
      secrets_(client, {.resource = kube::kSecrets, .labels = Cat(kComponentLabel, "=token")},
               {.on_change =
                    [on_deleted](const auto& before, const auto& after) {
                      if (!after) on_deleted(before->owner_uid);
                    },
                .on_error = LogError}) {}

Result<> Tokens::Start(Deadline deadline) {
  secrets_.Start();
  return secrets_.WaitForSync(deadline);
}

Result<std::string> Tokens::Ensure(const kube::Object& owner, const char* kind) {
  const std::string name = SecretName(owner);
  if (secrets_.Get(kube::KeyOf(owner.ns, name))) return name;
  const std::string token = Hex(TRY(RandomBytes(kTokenBytes)));
  const Json secret{{"apiVersion", "v1"},
                    {"kind", "Secret"},
                    {"metadata",
                     {{"name", name},
                      {"labels", {{kComponentLabel, "token"}}},
                      {"ownerReferences", Json::array({OwnerReference(owner, kind)})}}},
                    {"immutable", true},
                    {"stringData", {{"token", token}}}};
  secrets_.Remember(TRY(client_.Create(kube::kSecrets, owner.ns, secret)));
  return name;
}

std::string Tokens::Of(const kube::Object& owner) const {
  const auto secret = secrets_.Get(kube::KeyOf(owner.ns, SecretName(owner)));
  return secret && secret->token.size() == 2 * kTokenBytes ? secret->token : "";
}

std::string Tokens::TrafficToken(const std::string& token) {
  return token.empty() ? "" : Sha256("traffic " + token);
}

std::string Tokens::Sign(const kube::Object& owner, std::string_view before,
                         std::string_view after) const {
  const std::string token = Of(owner);
  if (token.empty()) return "";
  const std::string text = Cat(before, token, after);
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  const std::string encoded = http::EncodeBase64(digest);
  return "v1_" + encoded.substr(0, encoded.find('='));
}

bool Tokens::HasSigned(const kube::Object& owner, std::string_view before, std::string_view after,
                       std::string_view signature) const {
  return Matches(Sign(owner, before, after), signature);
}

bool Tokens::Authorizes(const kube::Object& owner, std::string_view token) const {
  return Matches(Of(owner), token);
}

bool Tokens::AuthorizesPorts(const kube::Object& owner, std::string_view traffic_token) const {
  return Matches(TrafficToken(Of(owner)), traffic_token);
}

}  // namespace ramet::op
