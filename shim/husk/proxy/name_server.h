// The guests' DNS server.
//
// A name that a rule lists is answered with a stand-in address, which leads only to the proxy. So a
// guest never chooses where such a name leads. Any other name that the internet's rule allows is
// answered with its public addresses. A refused name's stand-in leads to the refusal.
#pragma once

#include "shim/husk/proxy/client.h"
#include "shim/husk/proxy/dns_tls_http.h"
#include "shim/husk/proxy/resolver.h"

namespace ramet::husk::proxy {

// Not thread-safe. It calls back only for a guest that is still there, perhaps before it returns.
class NameServer {
 public:
  using Replied = std::function<void(const std::string& packet)>;
  // The addresses that the guest may reach, or why there are none, which has been recorded.
  using Found = std::function<void(Result<std::vector<Address>, Decision>)>;

  // `server` is as Resolver's.
  static Result<NameServer> Create(const std::string& server);

  // The address of the server for Services' names. If it is empty they are like any other.
  Result<> SetClusterServer(const std::string& address);

  void Answer(const ClientPtr& client, const DnsQuery& query, const Replied& replied);
  // `about` has a name that the guest may reach, on its port if it has one.
  void Lookup(const ClientPtr& client, const Decision& about, const Found& found);

  // Their owner calls Process on each as that asks.
  std::array<Resolver*, 2> resolvers() const { return {node_.get(), cluster_.get()}; }

 private:
  NameServer() = default;
  // It counts as one of the guest's for as long as it lives. Null if the guest has too many.
  std::shared_ptr<void> BeginLookup(const ClientPtr& client);
  Resolver& ResolverFor(const Client& client, const std::string& name) const;
  void Forward(const ClientPtr& client, const DnsQuery& query, const Replied& replied);

  std::unique_ptr<Resolver> node_;
  std::unique_ptr<Resolver> cluster_;
  std::string cluster_address_;
  std::shared_ptr<size_t> lookups_ = std::make_shared<size_t>();
};

}  // namespace ramet::husk::proxy
