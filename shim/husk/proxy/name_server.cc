#include "shim/husk/proxy/name_server.h"

#include <algorithm>

namespace ramet::husk::proxy {
namespace {

// While the node has its most, a guest still gets those that it is assured of. Together they stay
// below the 65,536 ids that queries can have.
constexpr size_t kMostLookupsForGuest = 1024, kMostLookupsForNode = 16384, kAssuredLookups = 4;
constexpr const char* kNoAddress = "it has no IPv4 address";

Decision RecordFailure(Client& client, const Decision& about, const std::string& reason) {
  Decision failure = Failed(about, reason);
  client.Record(failure);
  return failure;
}

Result<std::vector<Address>, Decision> Filter(Client& client, Decision about,
                                              const Result<Resolver::Answer>& answer) {
  if (!answer) return RecordFailure(client, about, "its lookup failed: " + answer.error().message);
  if (answer->addresses.empty()) return RecordFailure(client, about, kNoAddress);
  const std::shared_ptr<const Policy> policy = client.policy();
  const Policy::Port port = about.port() == 0 ? Policy::Port() : about.port();
  for (const std::string& alias : answer->aliases) {
    if (!policy->DeniesName(CanonicalName(alias), port)) continue;
    about.set_verdict(Decision::REFUSED);
    about.set_reason(Cat("it is an alias of ", CanonicalName(alias), ", which a deny rule lists"));
    client.Record(about);
    return about;
  }
  std::vector<Address> allowed;
  std::ranges::copy_if(answer->addresses, std::back_inserter(allowed), [&](Address each) {
    return policy->AllowsTarget(about.name(), each, port);
  });
  if (!allowed.empty()) return allowed;
  about.set_address(answer->addresses.front());
  return client.Refuse(about);
}

// What the guest is told in place of the name's own addresses.
std::vector<Address> Present(Client& client, const std::string& name, std::vector<Address> own) {
  const std::shared_ptr<const Policy> policy = client.policy();
  if (policy->ResolvesDirectly(name)) {
    for (const Address address : own) client.direct.Add(name, address);
    return own;
  }
  const auto exact = policy->exact_names().find(name);
  return {exact != policy->exact_names().end() ? exact->second : client.wildcards.Place(name)};
}

// A refused name gets a stand-in too, at which an HTTP request is told why. A guest with no rules
// has no network, and is to see that at its first lookup. A bare word is no server's name.
std::string Refusal(Client& client, const DnsQuery& query) {
  if (client.policy()->AllowsNothing() || query.kind == DnsQuery::kOther ||
      query.name.find('.') == std::string::npos) {
    return DnsReply(query, DnsStatus::kNoSuchName);
  }
  if (query.kind == DnsQuery::kUnusable) return DnsReply(query, DnsStatus::kOk);
  return DnsReply(query, DnsStatus::kOk, {client.wildcards.Place(query.name)});
}

}  // namespace

Result<NameServer> NameServer::Create(const std::string& server) {
  NameServer made;
  made.node_ = TRY(Resolver::Create(server));
  made.cluster_ = TRY(Resolver::Create(server));
  return made;
}

Result<> NameServer::SetClusterServer(const std::string& address) {
  if (!address.empty() && address != cluster_address_) TRY(cluster_->SetServer(address));
  cluster_address_ = address;
  return {};
}

std::shared_ptr<void> NameServer::BeginLookup(const ClientPtr& client) {
  if (client->lookups >= (*lookups_ < kMostLookupsForNode ? kMostLookupsForGuest : kAssuredLookups))
    return nullptr;
  ++client->lookups;
  ++*lookups_;
  return {client.get(), [all = lookups_, weak = std::weak_ptr(client)](void*) {
            --*all;
            if (const ClientPtr asker = weak.lock()) --asker->lookups;
          }};
}

// The internet's rule doesn't let a guest find out which Services there are.
Resolver& NameServer::ResolverFor(const Client& client, const std::string& name) const {
  const bool is_service = !cluster_address_.empty() && name.find(".svc.") != std::string::npos &&
                          !client.policy()->ResolvesDirectly(name);
  return is_service ? *cluster_ : *node_;
}

void NameServer::Answer(const ClientPtr& client, const DnsQuery& query, const Replied& replied) {
  const Decision about = DecisionOn("dns", query.name, 0, 0);
  // Only allowed names are sent upstream, since a query alone could carry data out.
  if (!client->policy()->AllowsName(query.name)) {
    if (!query.name.empty() && query.kind != DnsQuery::kUnusable) client->Refuse(about);
    return replied(Refusal(*client, query));
  }
  if (query.kind == DnsQuery::kUnusable) return replied(DnsReply(query, DnsStatus::kOk));
  if (query.kind == DnsQuery::kOther) return Forward(client, query, replied);
  Lookup(client, about, [=, asker = client.get()](const auto& addresses) {
    if (addresses) {
      asker->Record(about);
      return replied(DnsReply(query, DnsStatus::kOk, Present(*asker, query.name, *addresses)));
    }
    const Decision& why = addresses.error();
    const bool known = why.verdict() == Decision::REFUSED || why.reason() == kNoAddress;
    replied(DnsReply(query, known ? DnsStatus::kNoSuchName : DnsStatus::kServerFailure));
  });
}

void NameServer::Forward(const ClientPtr& client, const DnsQuery& query, const Replied& replied) {
  const std::shared_ptr<void> slot = BeginLookup(client);
  if (!slot) return replied(DnsReply(query, DnsStatus::kServerFailure));
  ResolverFor(*client, query.name)
      .Query(query.name, query.type,
             [slot, query, replied, weak = std::weak_ptr(client)](std::string_view packet) {
               if (!weak.expired()) replied(ReaddressDnsReply(query, packet));
             });
}

void NameServer::Lookup(const ClientPtr& client, const Decision& about, const Found& found) {
  const std::shared_ptr<void> slot = BeginLookup(client);
  if (!slot) return found(RecordFailure(*client, about, "the sandbox has too many lookups"));
  ResolverFor(*client, about.name())
      .Lookup(about.name(), [slot, about, found, weak = std::weak_ptr(client)](const auto& answer) {
        if (const ClientPtr asker = weak.lock()) found(Filter(*asker, about, answer));
      });
}

}  // namespace ramet::husk::proxy
