// Short ways to write rules and packets.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "proto/husk.pb.h"
#include "shim/husk/policy/addresses.h"
#include "test/unit/results.h"

namespace ramet::husk {

struct Rule {
  // A CIDR if it has a slash, and otherwise a host.
  std::string to;
  std::vector<uint32_t> ports;
};

inline proxy::Guest Allowing(const std::vector<Rule>& rules, const std::vector<Rule>& deny = {}) {
  proxy::Guest guest;
  guest.set_ns("team");
  Egress& egress = *guest.mutable_egress();
  for (const auto* list : {&rules, &deny}) {
    for (const auto& [to, ports] : *list) {
      Egress::Rule& rule = list == &rules ? *egress.add_rules() : *egress.add_deny();
      *(to.find('/') == std::string::npos ? rule.mutable_host() : rule.mutable_cidr()) = to;
      rule.mutable_ports()->Add(ports.begin(), ports.end());
    }
  }
  return guest;
}

inline Address Ip(const std::string& text) { return Must(Cidr::Parse(text)).base; }

// `bytes` after its length, which takes `width` bytes.
inline std::string Counted(size_t width, const std::string& bytes) {
  std::string length;
  while (width-- > 0) length += static_cast<char>(bytes.size() >> (8 * width));
  return length + bytes;
}

inline std::string DnsQuestion(const std::string& name, char type = 1) {
  std::string packet("id\1\0\0\1\0\0\0\0\0\0", 12);
  for (size_t start = 0; start < name.size();) {
    const size_t end = std::min(name.find('.', start), name.size());
    packet += Counted(1, name.substr(start, end - start));
    start = end + 1;
  }
  return packet + std::string{0, 0, type, 0, 1};
}

inline std::string ClientHello(const std::string& name, size_t record_bytes) {
  const std::string zero(1, '\0');
  const std::string extensions =
      "\xff\1" + Counted(2, zero) + zero + zero + Counted(2, Counted(2, zero + Counted(2, name)));
  const std::string message =
      "\1" + Counted(3, "\3\3" + std::string(32, 'r') + Counted(1, "") + Counted(2, "\x13\1") +
                            Counted(1, zero) + Counted(2, extensions));
  std::string records;
  for (size_t at = 0; at < message.size(); at += record_bytes) {
    records += "\x16\3\1" + Counted(2, message.substr(at, record_bytes));
  }
  return records;
}

}  // namespace ramet::husk
