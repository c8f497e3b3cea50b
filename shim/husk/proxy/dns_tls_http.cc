#include "shim/husk/proxy/dns_tls_http.h"

#include <strings.h>

#include <algorithm>
#include <array>

#include "shim/husk/policy/rules.h"

namespace ramet::husk::proxy {
namespace {

constexpr uint32_t kTypeA = 1, kClassIn = 1;
constexpr std::array<uint16_t, 4> kUnusableTypes{28, 64, 65, 255};
constexpr size_t kDnsHeaderBytes = 12, kMaxDatagramBytes = 512;
// Short, since a name found through a wildcard is known only to the guest that asked.
constexpr uint32_t kTtlSeconds = 1;

constexpr std::array<std::string_view, 9> kHttpMethods{
    "GET ", "HEAD ", "POST ", "PUT ", "DELETE ", "CONNECT ", "OPTIONS ", "TRACE ", "PATCH "};

// Reads big-endian fields. Past the end it gives zeros and nothing, and stays failed.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  bool failed() const { return failed_; }
  size_t left() const { return rest_.size(); }

  std::string_view Bytes(size_t count) {
    failed_ = failed_ || count > rest_.size();
    const std::string_view bytes = failed_ ? "" : rest_.substr(0, count);
    rest_.remove_prefix(failed_ ? rest_.size() : count);
    return bytes;
  }

  uint32_t Number(size_t width) {
    uint32_t number = 0;
    for (const char byte : Bytes(width)) number = number << 8 | static_cast<uint8_t>(byte);
    return number;
  }

  // A length of `width` bytes, then that many bytes.
  std::string_view Counted(size_t width) { return Bytes(Number(width)); }

 private:
  std::string_view rest_;
  bool failed_ = false;
};

void Append(std::string& bytes, uint32_t number, int width) {
  while (width-- > 0) bytes += static_cast<char>(number >> (8 * width));
}

ClientPreface ParseClientHello(std::string_view body) {
  Reader hello(body);
  hello.Bytes(2 + 32);  // The version and the random.
  hello.Counted(1);     // The session.
  hello.Counted(2);     // The cipher suites.
  hello.Counted(1);     // The compression methods.
  Reader extensions(hello.left() > 0 ? hello.Counted(2) : "");
  ClientPreface preface{.protocol = ClientPreface::kTls};
  bool failed = hello.failed() || hello.left() > 0;
  while (extensions.left() > 0) {
    const uint32_t type = extensions.Number(2);
    Reader extension(extensions.Counted(2));
    if (type != 0) continue;
    Reader names(extension.Counted(2));
    while (names.left() > 0) {
      names.Number(1);  // The kind of name.
      preface.hosts.emplace_back(names.Counted(2));
    }
    failed = failed || extension.failed() || names.failed();
  }
  return failed || extensions.failed() ? ClientPreface{ClientPreface::State::kMalformed} : preface;
}

// A ClientHello may be cut into any number of records.
ClientPreface ParseTls(std::string_view bytes) {
  Reader records(bytes);
  std::string handshake;
  for (;;) {
    const uint32_t type = records.Number(1);
    records.Number(2);  // The version.
    handshake += records.Counted(2);
    if (records.failed()) return {ClientPreface::State::kIncomplete};
    if (type != 22) return {ClientPreface::State::kMalformed};
    Reader message(handshake);
    const uint32_t kind = message.Number(1);
    const std::string_view body = message.Counted(3);
    if (message.failed()) continue;
    return kind == 1 ? ParseClientHello(body) : ClientPreface{ClientPreface::State::kMalformed};
  }
}

ClientPreface ParseHttp(std::string_view bytes) {
  ClientPreface preface;
  for (bool first = true;; first = false) {
    const size_t end = bytes.find('\n');
    if (end == std::string_view::npos) return {ClientPreface::State::kIncomplete};
    std::string_view line = bytes.substr(0, end);
    bytes.remove_prefix(end + 1);
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (line.empty()) return preface;
    if (first) {
      // Redis and others have commands of the same names.
      if (line.find(" HTTP/") == std::string_view::npos) return preface;
      preface.protocol = ClientPreface::kHttp;
      const std::string_view rest = line.substr(line.find(' ') + 1);
      if (auto host = HostInTarget(rest.substr(0, rest.find(' ')))) preface.hosts.push_back(*host);
    } else if (line.size() >= 5 && strncasecmp(line.data(), "host:", 5) == 0) {
      preface.hosts.push_back(HostOf(line.substr(5)));
    }
  }
}

}  // namespace

std::optional<DnsQuery> ParseDnsQuery(std::string_view packet) {
  Reader reader(packet);
  reader.Number(2);  // The id.
  const bool standard_query = reader.Number(2) >> 11 == 0;
  if (!standard_query || reader.Number(2) != 1) return {};
  reader.Bytes(6);  // The counts of other records, which are ignored.
  std::string name;
  bool dotted = false;
  for (std::string_view label; !(label = reader.Counted(1)).empty();) {
    // A longer one is a pointer, and a first question has nothing to point to.
    if (label.size() > 63 || name.size() + label.size() > 253) return {};
    dotted = dotted || label.find('.') != std::string_view::npos;
    name += Cat(label, '.');
  }
  const uint16_t type = reader.Number(2);
  const bool usable = reader.Number(2) == kClassIn && std::ranges::count(kUnusableTypes, type) == 0;
  const DnsQuery::Kind kind = type == kTypeA ? DnsQuery::kAddress : DnsQuery::kOther;
  if (reader.failed()) return {};
  return DnsQuery{.head = std::string(packet.substr(0, packet.size() - reader.left())),
                  .name = dotted ? "" : CanonicalName(name),
                  .type = type,
                  .kind = usable ? kind : DnsQuery::kUnusable};
}

std::string DnsReply(const DnsQuery& query, DnsStatus status,
                     const std::vector<Address>& addresses) {
  std::string reply = query.head.substr(0, 2);
  Append(reply, 0x80 | (query.head[2] & 1), 1);            // A reply; recursion as desired.
  Append(reply, 0x80 | static_cast<uint32_t>(status), 1);  // Recursion is available.
  Append(reply, 1, 2);
  Append(reply, addresses.size(), 2);
  Append(reply, 0, 4);
  reply += query.head.substr(kDnsHeaderBytes);
  for (const Address address : addresses) {
    Append(reply, 0xc00c, 2);  // A pointer to the question's name.
    Append(reply, kTypeA << 16 | kClassIn, 4);
    Append(reply, kTtlSeconds, 4);
    Append(reply, sizeof(Address), 2);
    Append(reply, address, 4);
  }
  return reply;
}

std::string ReaddressDnsReply(const DnsQuery& query, std::string_view reply) {
  if (reply.size() < query.head.size()) return DnsReply(query, DnsStatus::kServerFailure);
  // The guest's own id and question, whose letters may have another case.
  return Cat(query.head.substr(0, 2), reply.substr(2, kDnsHeaderBytes - 2),
             query.head.substr(kDnsHeaderBytes), reply.substr(query.head.size()));
}

std::string FitInDatagram(const DnsQuery& query, std::string reply) {
  if (reply.size() <= kMaxDatagramBytes) return reply;
  reply = DnsReply(query, DnsStatus::kOk);
  reply[2] |= 2;  // Truncated.
  return reply;
}

std::optional<std::string> TakeDnsMessage(std::string& stream) {
  Reader reader(stream);
  std::string message(reader.Counted(2));
  if (reader.failed()) return {};
  stream.erase(0, 2 + message.size());
  return message;
}

std::string HostOf(std::string_view authority) {
  authority.remove_prefix(std::min(authority.find_first_not_of(" \t"), authority.size()));
  authority = authority.substr(0, authority.find_last_not_of(" \t") + 1);
  const size_t colon = authority.find_last_not_of("0123456789");
  const bool has_port = colon != std::string_view::npos && authority[colon] == ':';
  return std::string(has_port ? authority.substr(0, colon) : authority);
}

std::optional<std::string> HostInTarget(std::string_view target) {
  if (target.starts_with('/') || target.starts_with('*')) return {};
  if (const size_t scheme = target.find("://"); scheme != std::string_view::npos) {
    target.remove_prefix(scheme + 3);
  }
  return HostOf(target.substr(0, target.find_first_of("/?")));
}

std::optional<Packet> ParsePacket(std::string_view bytes) {
  Reader reader(bytes);
  const uint32_t version_and_words = reader.Number(1), words = version_and_words & 15;
  reader.Bytes(8);
  const uint32_t protocol = reader.Number(1);
  reader.Bytes(2);
  Packet packet{.source = reader.Number(4), .destination = reader.Number(4)};
  if (reader.failed() || version_and_words >> 4 != 4 || words < 5) return {};
  packet.protocol = protocol == IPPROTO_ICMP ? "icmp" : Cat(protocol);
  if (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP) return packet;
  packet.protocol = protocol == IPPROTO_TCP ? "tcp" : "udp";
  reader.Bytes(4 * (words - 5) + 2);  // Its options, and the source port.
  packet.port = reader.Number(2);
  return packet;
}

ClientPreface ParseClientPreface(std::string_view bytes) {
  // A handshake record, of any version since SSL 3.
  constexpr std::string_view kTls = "\x16\x03";
  if (bytes.starts_with(kTls) || kTls.starts_with(bytes)) return ParseTls(bytes);
  const auto begins = [&](std::string_view method) {
    return bytes.starts_with(method) || method.starts_with(bytes);
  };
  return std::ranges::any_of(kHttpMethods, begins) ? ParseHttp(bytes) : ClientPreface{};
}

}  // namespace ramet::husk::proxy
