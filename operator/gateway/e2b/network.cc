#include "operator/gateway/e2b/network.h"

#include <arpa/inet.h>

#include <nlohmann/json.hpp>

#include "lib/base/random.h"
#include "lib/base/text.h"
#include "lib/http/base64.h"

namespace ramet::op::e2b {
namespace {

using kube::At;
using kube::Json;
using Rule = Network::Rule;

constexpr const char* kEverywhere = "0.0.0.0/0";
constexpr std::string_view kSecretPrefix = "ramet-headers-";

// Guests have no IPv6, so its ranges are left out.
std::vector<Rule> RulesOf(const Json& entries) {
  std::vector<Rule> rules;
  for (const Json& entry : entries) {
    const std::string to = kube::StringAt(entry, {});
    if (to.find("::") != std::string::npos) continue;
    if (to.find_first_not_of("0123456789./") != std::string::npos) {
      rules.push_back({.host = to});
    } else if (to == kEverywhere) {
      rules.push_back({.host = "*"});
    } else {
      rules.push_back({.cidr = to.find('/') == std::string::npos ? to + "/32" : to});
    }
  }
  return rules;
}

bool Covers(const Rule& rule, const std::string& host) {
  return rule.host == host || (rule.host.starts_with('*') && host.ends_with(rule.host.substr(1)));
}

// E2B's allowOut wins over its denyOut, where Ramet's deny rules win.
Result<> CheckApart(const std::vector<Rule>& allowed, const std::vector<Rule>& denied) {
  const auto range_of = [](const std::string& cidr) {
    in_addr address{};
    inet_pton(AF_INET, cidr.substr(0, cidr.find('/')).c_str(), &address);
    return std::pair(uint64_t{ntohl(address.s_addr)},
                     std::min(ParseDecimal(cidr.substr(cidr.find('/') + 1)).value_or(32), 32U));
  };
  for (const Rule& allow : allowed) {
    for (const Rule& deny : denied) {
      if (allow.cidr.empty() || deny.cidr.empty()) continue;
      const auto [one, one_length] = range_of(allow.cidr);
      const auto [other, other_length] = range_of(deny.cidr);
      if ((one ^ other) >> (32 - std::min(one_length, other_length)) == 0)
        return NotImplemented(Cat("allowOut ", allow.cidr, " within denyOut ", deny.cidr));
    }
  }
  return {};
}

// A rule doesn't allow its host, so one for a host that isn't allowed does nothing.
void AddHeaders(const Json& rules, Network& network, SecretData& values) {
  std::vector<Rule> added;
  for (const auto& [key, transforms] : rules.items()) {
    Rule rule{.host = key};
    if (std::ranges::none_of(network.egress,
                             [&](const Rule& each) { return Covers(each, rule.host); }))
      continue;
    for (const Json& transform : transforms) {
      for (const auto& [name, value] : At(transform, {"transform", "headers"}).items()) {
        rule.headers.push_back({.name = name, .secret = {.key = Cat(values.size())}});
        values[rule.headers.back().secret.key] = kube::StringAt(value, {});
      }
    }
    if (!rule.headers.empty()) added.push_back(std::move(rule));
  }
  std::ranges::move(added, std::back_inserter(network.egress));
}

}  // namespace

Result<NetworkRequest> ParseNetwork(const Json& network, const Json& internet) {
  static const std::set<std::string> kServed = {"allowOut", "denyOut", "rules",
                                                "allowPublicTraffic", "allow_internet_access"};
  for (const auto& [name, value] : network.items()) {
    if (!kServed.contains(name) && !value.empty())
      return NotImplemented("network." + Printable(name, 64));
  }
  Network rules{RulesOf(At(network, {"allowOut"})), RulesOf(At(network, {"denyOut"}))};
  const Rule everywhere{.host = "*"};
  const bool says_nothing = At(network, {"allowOut"}).empty() && At(network, {"denyOut"}).empty() &&
                            At(network, {"rules"}).empty() && internet.is_null();
  if (says_nothing) return NetworkRequest();
  if (internet == false || std::ranges::count(rules.deny, everywhere) > 0) {
    rules.deny.clear();
  } else if (internet == true || At(network, {"allowOut"}).empty() || !rules.deny.empty()) {
    TRY(CheckApart(rules.egress, rules.deny));
    rules.egress.push_back(everywhere);
  }
  NetworkRequest request;
  AddHeaders(At(network, {"rules"}), rules, request.values);
  request.network = std::move(rules);
  return request;
}

Network WithoutHeaders(Network network) {
  std::erase_if(network.egress, [](const Rule& rule) { return !rule.headers.empty(); });
  return network;
}

Result<SandboxPtr> SetNetwork(const Context& context, const Sandbox& sandbox,
                              NetworkRequest request) {
  Network network = std::move(request.network).value_or(Network{{{.host = "*"}}});
  if (!request.values.empty()) {
    const std::string name = Cat(kSecretPrefix, Hex(TRY(RandomBytes(8))));
    Json secret{{"apiVersion", "v1"}, {"kind", "Secret"}};
    secret["metadata"] = {
        {"name", name},
        {"ownerReferences", Json::array({OwnerReference(sandbox, Sandbox::kKind)})}};
    for (const auto& [key, value] : request.values) secret["data"][key] = http::EncodeBase64(value);
    TRY(context.client.Create(kube::kSecrets, sandbox.ns, std::move(secret)));
    for (Rule& rule : network.egress) {
      for (Network::Header& header : rule.headers) header.secret.name = name;
    }
  }
  return context.Change(sandbox, {{"network", Encode(network)}});
}

Result<NetworkRequest> CopyHeaders(const Context& context, const Sandbox& source) {
  const std::vector<SecretKey> keys = HeaderSecrets(source.spec);
  const auto is_this_apis = [&](const SecretKey& key) {
    return key.name == keys.front().name && key.name.starts_with(kSecretPrefix);
  };
  if (keys.empty() || !std::ranges::all_of(keys, is_this_apis)) return NetworkRequest();
  SecretData values = TRY(context.view.cluster.ReadSecret(source.ns, keys.front().name));
  return NetworkRequest{source.spec.network, std::move(values)};
}

Result<Reply> UpdateNetwork(const Context& context) {
  const SandboxPtr sandbox = TRY(context.FindSandbox());
  NetworkRequest request =
      TRY(ParseNetwork(context.body, At(context.body, {"allow_internet_access"})));
  TRY(SetNetwork(context, *sandbox, std::move(request)));
  return Reply{};
}

}  // namespace ramet::op::e2b
