// Each Sandbox's, Branch's and build's token for the gateway, kept in a Secret that the object
// owns.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "lib/kube/cache.h"
#include "operator/api/metadata.h"

namespace ramet::op {

// Thread-safe.
class Tokens {
 public:
  // `on_deleted` gets the UID of an object whose Secret has gone.
  Tokens(const kube::Client& client, const std::function<void(const std::string& uid)>& on_deleted);
  Result<> Start(Deadline deadline);

  // Makes the Secret if there is none, and returns its name.
  Result<std::string> Ensure(const kube::Object& owner, const char* kind);
  // Whether it is the owner's token. Compares in constant time, and sends no request.
  bool Authorizes(const kube::Object& owner, std::string_view token) const;
  // The traffic token is derived from the token, and gives access only to the guest's ports.
  bool AuthorizesPorts(const kube::Object& owner, std::string_view traffic_token) const;
  // The owner's token, or empty while it has none.
  std::string Of(const kube::Object& owner) const;
  // As E2B's clients sign a file's URL: "v1_", and the SHA-256 in base64 of `before`, the owner's
  // token and `after`. Empty while it has none.
  std::string Sign(const kube::Object& owner, std::string_view before,
                   std::string_view after) const;
  bool HasSigned(const kube::Object& owner, std::string_view before, std::string_view after,
                 std::string_view signature) const;
  static std::string TrafficToken(const std::string& token);

 private:
  struct Secret : kube::Object {
    explicit Secret(const kube::Json& json);
    std::string token;
  };

  const kube::Client client_;
  kube::Cache<Secret> secrets_;
};

}  // namespace ramet::op
