// Runs the kubelet's image credential providers, by which a node logs in to its cloud's registry.
#pragma once

#include <map>
#include <mutex>

#include "shim/store/registry.h"

namespace ramet::store {

// One entry of a CredentialProviderConfig.
struct Provider {
  std::string name;
  std::vector<std::string> match_images;
  std::string api_version;
  std::vector<std::string> args;
  // "NAME=value".
  std::vector<std::string> env;
  Clock::duration default_cache_duration{};
};

// Takes YAML or JSON. It leaves out those that need a pod's ServiceAccount.
Result<std::vector<Provider>> ParseProviders(const std::string& text);

struct ProviderResponse {
  std::vector<Login> logins;
  // What they may be kept for: "Image", "Registry" or "Global".
  std::string cache_key_type;
  std::optional<Clock::duration> cache_duration;
};

// Errors quote no login.
Result<ProviderResponse> ParseProviderResponse(const std::string& text);

// They are the administrator's programs, and run unjailed, as under the kubelet. Thread-safe.
class Providers {
 public:
  Providers(ProviderOptions options, Clock::duration patience)
      : options_(std::move(options)), patience_(patience) {}

  // Of all those that match the full name. The configuration is read each time.
  NodeLogins Find(const std::string& name);
  NodeLoginSource AsSource() { return std::bind_front(&Providers::Find, this); }

 private:
  struct Kept {
    std::vector<Login> logins;
    Deadline expiry;
  };

  Result<std::vector<Provider>> ReadConfig() const;
  Result<std::vector<Login>> Ask(const Provider& provider, const std::string& name);
  Result<ProviderResponse> Run(const Provider& provider, const std::string& name) const;

  const ProviderOptions options_;
  const Clock::duration patience_;
  std::mutex mutex_;  // Guards `kept_`.
  // By provider, and then the image's name, its registry or nothing.
  std::map<std::pair<std::string, std::string>, Kept> kept_;
};

}  // namespace ramet::store
