#include "shim/husk/policy/rules.h"

#include <algorithm>
#include <sstream>

#include "lib/base/text.h"

namespace ramet::husk {
namespace {

constexpr int kMaxRules = 256;
constexpr int kMaxPortsPerRule = 256;
// A rule this wide is meant as "anywhere".
constexpr uint32_t kWidestDeliberateLength = 8;

Error Invalid(std::string message) { return {std::move(message), EINVAL}; }

Result<Ports> PortsOf(const Egress::Rule& rule) {
  if (rule.ports_size() > kMaxPortsPerRule) {
    return Invalid(Cat("it has more than ", kMaxPortsPerRule, " ports"));
  }
  Ports ports;
  for (const uint32_t port : rule.ports()) {
    if (port == 0 || port > 65535) return Invalid(Cat("port ", port, " is not 1 to 65535"));
    ports.insert(port);
  }
  return ports;
}

Result<> AddHost(const Egress::Rule& rule, Ports ports, Rules& rules) {
  const std::string_view host = rule.host();
  const bool wildcard = host.starts_with("*.");
  const std::string name = CanonicalName(host.substr(wildcard ? 2 : 0));
  if (name.empty()) {
    return Invalid(Cat('"', Printable(host, 80), "\" is not like example.com or *.example.com"));
  }
  if (Cidr::Parse(name)) return Invalid(Cat(name, " is an address; list it as a cidr"));
  rules.hosts.push_back({.pattern = wildcard ? '.' + name : name,
                         .ports = std::move(ports),
                         .headers = {rule.headers().begin(), rule.headers().end()},
                         .plain_http = rule.plain_http()});
  return {};
}

void AddInternet(const AddressPlan& plan, const Ports& ports, Rules& rules) {
  if (!plan.knows_cluster) return;
  rules.hosts.push_back({.ports = ports, .public_only = true});
  rules.cidrs.push_back(
      {.range = {0, 0}, .ports = ports, .except = plan.not_public, .outside_found = true});
}

// One of the cluster's ranges is opened only by a rule that lies within it.
void AddCidr(const AddressPlan& plan, Cidr range, Ports ports, Rules& rules) {
  if (!plan.knows_cluster && !plan.cluster_was_given && range.length < kWidestDeliberateLength)
    return;
  const auto holds_it = [&](const Cidr& other) { return other.Contains(range); };
  CidrRule rule{.range = range,
                .ports = std::move(ports),
                .outside_found = range.length < 32 && std::ranges::none_of(plan.found, holds_it)};
  for (const Cidr& cluster : plan.cluster) {
    if (range.Contains(cluster) && !holds_it(cluster)) rule.except.push_back(cluster);
  }
  rules.cidrs.push_back(std::move(rule));
}

// Nothing if they have no port in common.
std::optional<Ports> Common(const Ports& one, const Ports& other) {
  if (one.empty() || other.empty()) return one.empty() ? other : one;
  Ports both;
  std::ranges::set_intersection(one, other, std::inserter(both, both.end()));
  return both.empty() ? std::nullopt : std::optional(both);
}

}  // namespace

std::string CanonicalName(std::string_view name) {
  if (name.ends_with('.')) name.remove_suffix(1);
  if (name.size() > 253) return "";
  std::string canonical;
  size_t label = 0;
  for (char c : name) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
    const bool plain = (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-' || c == '_';
    if (plain ? label == 63 : c != '.' || label == 0) return "";
    label = plain ? label + 1 : 0;
    canonical += c;
  }
  return label == 0 ? "" : canonical;
}

bool HostRule::Matches(std::string_view name) const {
  if (name.empty()) return false;
  return pattern.empty() || pattern.starts_with('.') ? name.ends_with(pattern) : name == pattern;
}

Result<Rules> Rules::Create(const AddressPlan& plan, const Given& given) {
  if (given.size() > kMaxRules) return Invalid(Cat("more than ", kMaxRules, " egress rules"));
  Rules rules;
  for (const Egress::Rule& rule : given) {
    Ports ports = TRY(PortsOf(rule).In("egress rule"));
    if (!rule.has_host()) {
      AddCidr(plan, TRY(Cidr::Parse(rule.cidr()).In("egress rule")), std::move(ports), rules);
    } else if (rule.host() == "*") {
      AddInternet(plan, ports, rules);
    } else {
      TRY(AddHost(rule, std::move(ports), rules).In("egress rule"));
    }
  }
  return rules;
}

Rules Rules::Within(const Rules& limit) const {
  Rules both;
  for (const HostRule& own : hosts) {
    for (const HostRule& bound : limit.hosts) {
      // As a name, a pattern is matched by just those that are at least as wide.
      const bool narrower = bound.pattern.empty() || bound.Matches(own.pattern);
      const std::optional<Ports> ports = Common(own.ports, bound.ports);
      if (!ports || !(narrower || own.Matches(bound.pattern))) continue;
      both.hosts.push_back({narrower ? own.pattern : bound.pattern, *ports,
                            own.public_only || bound.public_only, own.headers, own.plain_http});
    }
  }
  for (const CidrRule& own : cidrs) {
    for (const CidrRule& bound : limit.cidrs) {
      const bool narrower = bound.range.Contains(own.range);
      const std::optional<Ports> ports = Common(own.ports, bound.ports);
      if (!ports || !(narrower || own.range.Contains(bound.range))) continue;
      CidrRule rule{narrower ? own.range : bound.range, *ports, own.except,
                    own.outside_found || bound.outside_found};
      std::ranges::copy(bound.except, std::back_inserter(rule.except));
      both.cidrs.push_back(std::move(rule));
    }
  }
  return both;
}

Result<Rules> ParseLimit(const AddressPlan& plan, std::string_view text) {
  Rules::Given given;
  std::istringstream words{std::string(Trim(text) == "none" ? "" : text)};
  for (std::string word; words >> word;) {
    if (word.ends_with(',')) word.pop_back();
    const size_t colon = word.find(':');
    const std::string to = word.substr(0, colon);
    Egress::Rule& rule = *given.Add();
    const bool is_range = to.find('/') != std::string::npos || Cidr::Parse(to);
    *(is_range ? rule.mutable_cidr() : rule.mutable_host()) = to;
    if (colon == std::string::npos) continue;
    for (const std::string_view port : Split(std::string_view(word).substr(colon + 1), ',')) {
      const std::optional<uint32_t> number = ParseDecimal(port);
      if (!number) return Invalid(Cat('"', Printable(port, 80), "\" is not a port"));
      rule.add_ports(*number);
    }
  }
  return Rules::Create(plan, given);
}

}  // namespace ramet::husk
