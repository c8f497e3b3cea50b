// Lists of egress rules, checked and taken apart.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "proto/network.pb.h"
#include "shim/husk/policy/addresses.h"

namespace ramet::husk {

// In lower case and with no final dot, or empty if it is no host name.
std::string CanonicalName(std::string_view name);

// Empty means all.
using Ports = std::set<uint16_t>;

struct HostRule {
  bool Matches(std::string_view name) const;

  // A name, a suffix that starts with a dot, or empty for every name.
  std::string pattern;
  Ports ports;
  // It leads only to the internet.
  bool public_only = false;
  std::vector<Egress::Header> headers;
  bool plain_http = false;
};

struct CidrRule {
  Cidr range;
  Ports ports;
  // It doesn't open these, nor with `outside_found` what the operator has found of the cluster.
  std::vector<Cidr> except;
  bool outside_found = false;
};

struct Rules {
  using Given = google::protobuf::RepeatedPtrField<Egress::Rule>;

  // A bad rule gives EINVAL.
  static Result<Rules> Create(const AddressPlan& plan, const Given& given);
  // What both allow, with the headers of this one.
  Rules Within(const Rules& limit) const;

  std::vector<HostRule> hosts;
  std::vector<CidrRule> cidrs;
};

// An administrator's limit: "none", or words such as "*.example.com:80,443" and "192.0.2.0/24".
Result<Rules> ParseLimit(const AddressPlan& plan, std::string_view text);

}  // namespace ramet::husk
