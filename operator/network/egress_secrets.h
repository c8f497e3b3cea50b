// What a husk's proxy needs to set a guest's headers: their values, and the namespace's authority.
#pragma once

#include <set>

#include "lib/x509/x509.h"
#include "operator/cluster/cluster.h"
#include "operator/network/lazy_cache.h"
#include "proto/husk.pb.h"

namespace ramet::op {

// Thread-safe.
class EgressSecrets {
 public:
  using OnChange = std::function<void(const std::string& ns, const std::string& secret)>;

  // `on_change` is called once for a Secret that changes after VersionFor has looked at it.
  EgressSecrets(const kube::Client& client, const Cluster& cluster, const OnChange& on_change);

  Result<> Start(Deadline deadline);

  // It makes one if the namespace has none.
  Result<x509::Credential> AuthorityOf(const std::string& ns);
  // Of what Read would give. It sends no request.
  Result<std::string> VersionFor(const husk::Vm& vm);
  // With no version. A value that can't be had or used has a problem in its place.
  Result<husk::Credentials> Read(const husk::Vm& vm);

 private:
  struct Authority : kube::Object {
    explicit Authority(const kube::Json& json);
    x509::Credential credential;
  };

  const kube::Client client_;
  const Cluster& cluster_;
  std::mutex mutex_;  // Guards the next.
  std::set<std::string> in_use_;
  kube::Cache<Authority> authorities_;
  // Only their metadata.
  LazyCache<> secrets_;
};

}  // namespace ramet::op
