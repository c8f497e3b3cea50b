// What the node's DNS server and its proxy read of a guest's packets.
#include "shim/husk/policy/policy.h"
#include "shim/husk/proxy/dns_tls_http.h"
#include "shim/husk/proxy/http.h"
#include "test/fuzz/fuzz.h"

namespace ramet {
namespace {

using namespace std::string_literals;
namespace proxy = husk::proxy;

// Prefixes the bytes with their length, which takes `width` bytes.
std::string Counted(size_t width, const std::string& bytes) {
  std::string length(width, '\0');
  for (size_t i = 0; i < width; ++i)
    length[width - 1 - i] = static_cast<char>(bytes.size() >> 8 * i);
  return length + bytes;
}

std::string ClientHello(const std::string& extensions) {
  const std::string body =
      Cat("\3\3", std::string(33, '\0'), Counted(2, "\x13\1"), "\1\0"s, Counted(2, extensions));
  return "\x16\3\1" + Counted(2, "\1" + Counted(3, body));
}

// As the proxy would send it on. Empty unless it is whole.
std::string PassOn(std::string& input) {
  proxy::RequestReader request;
  if (const Result<bool> head = request.ReadHead(input); !head || !*head) return "";
  std::string output = request.head().Format();
  const Result<bool> body = request.ReadBody(input, output);
  return body && *body ? output : "";
}

void FuzzHttp(const std::string& bytes) {
  for (std::string input :
       {"POST / HTTP/1.1\r\n" + bytes + "\r\n\r\n",
        "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + bytes + "\r\n0\r\n\r\n"}) {
    // What is sent on is one request, with nothing after it.
    const std::string sent = PassOn(input);
    input = sent;
    Require(PassOn(input) == sent && input.empty());
  }
  const std::string response = "HTTP/1.1 " + bytes;
  std::string input = response, output;
  if (proxy::ResponseReader({}).Read(input, true, output)) Require(output + input == response);
}

}  // namespace

void Fuzz(const std::string& bytes) {
  FuzzHttp(bytes);
  if (const auto packet = proxy::ParsePacket(bytes)) Require(IsPlainText(packet->protocol));
  if (const auto limit = husk::ParseLimit({}, bytes); !limit)
    Require(IsPlainText(limit.error().message));
  std::string stream = bytes;
  if (const auto message = proxy::TakeDnsMessage(stream))
    Require(bytes.substr(2) == *message + stream);
  for (const std::string& packet : {bytes, "\0\1\1\0\0\1\0\0\0\0\0\0"s + bytes}) {
    const std::optional<proxy::DnsQuery> query = proxy::ParseDnsQuery(packet);
    if (!query) continue;
    Require(query->name == husk::CanonicalName(query->name) && IsPlainText(query->name));
    Require(proxy::DnsReply(*query, proxy::DnsStatus::kOk, {1}).size() <= packet.size() + 16);
    Require(proxy::FitInDatagram(*query, proxy::ReaddressDnsReply(*query, bytes)).size() <= 512);
  }
  for (const std::string& start : {bytes, ClientHello(bytes), "GET / HTTP/1.1\r\n" + bytes}) {
    // A prefix must never parse as complete with other hosts than the whole has, or the proxy could
    // pass what it should refuse.
    const proxy::ClientPreface part =
        proxy::ParseClientPreface(start.substr(0, start.size() * 3 / 4));
    const proxy::ClientPreface whole = proxy::ParseClientPreface(start);
    if (part.state == proxy::ClientPreface::State::kComplete) Require(part.hosts == whole.hosts);
  }
}

}  // namespace ramet
