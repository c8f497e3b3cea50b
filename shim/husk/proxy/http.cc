#include "shim/husk/proxy/http.h"

#include <boost/beast/http/basic_parser.hpp>
#include <charconv>

#include "shim/husk/proxy/dns_tls_http.h"

namespace ramet::husk::proxy {
namespace {

namespace beast = boost::beast;
using Text = beast::string_view;
using Code = beast::error_code;

bool SameName(std::string_view one, std::string_view other) {
  return beast::iequals({one.data(), one.size()}, {other.data(), other.size()});
}

}  // namespace

// It keeps nothing of a message.
template <bool kIsRequest>
class Skimmer : public beast::http::basic_parser<kIsRequest> {
 public:
  Skimmer() {
    this->header_limit(kMaxHeadBytes);
    this->body_limit(UINT64_MAX);
  }

  // Parses one piece, and returns its size. That is zero if `input` doesn't have a whole one.
  Result<size_t> Step(std::string_view input) {
    if (input.empty()) return size_t{0};
    Code error;
    const size_t size = this->put(boost::asio::buffer(input.data(), input.size()), error);
    if (error && error != beast::http::error::need_more) return Fail(error.message());
    if (size == 0 && input.size() >= kMaxHeadBytes) return Fail("a line is too long");
    return size;
  }

 protected:
  void on_request_impl(beast::http::verb, Text, Text, int, Code&) override {}
  void on_response_impl(int, Text, int, Code&) override {}
  void on_field_impl(beast::http::field, Text, Text, Code&) override {}
  void on_header_impl(Code&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, Code&) override {}
  size_t on_body_impl(Text body, Code&) override { return body.size(); }
  void on_chunk_header_impl(uint64_t, Text, Code&) override {}
  size_t on_chunk_body_impl(uint64_t, Text body, Code&) override { return body.size(); }
  void on_finish_impl(Code&) override {}
};

std::vector<std::string> RequestHead::Find(std::string_view name) const {
  std::vector<std::string> values;
  for (const auto& [each, value] : fields) {
    if (SameName(each, name)) values.push_back(value);
  }
  return values;
}

void RequestHead::Remove(std::string_view name) {
  std::erase_if(fields, [&](const auto& field) { return SameName(field.first, name); });
}

std::vector<std::string> RequestHead::Hosts() const {
  std::vector<std::string> hosts;
  if (const std::optional<std::string> host = HostInTarget(target)) hosts.push_back(*host);
  for (const std::string& value : Find("Host")) hosts.push_back(HostOf(value));
  return hosts;
}

std::string RequestHead::Format() const {
  std::string text = Cat(method, ' ', target, is_1_0 ? " HTTP/1.0\r\n" : " HTTP/1.1\r\n");
  for (const auto& [name, value] : fields) text += Cat(name, ": ", value, "\r\n");
  return text + "\r\n";
}

class RequestReader::Parser final : public Skimmer<true> {
 public:
  RequestHead head;
  // What is parsed of the body and not yet taken, with its new framing.
  std::string body;

 private:
  void on_request_impl(beast::http::verb, Text method, Text target, int version, Code&) override {
    head = {std::string(method), std::string(target), version == 10};
  }
  void on_field_impl(beast::http::field, Text name, Text value, Code&) override {
    // A trailer is dropped.
    if (!has_head_) head.fields.emplace_back(name, value);
  }
  void on_header_impl(Code&) override { has_head_ = true; }
  size_t on_body_impl(Text bytes, Code&) override {
    body.append(bytes.data(), bytes.size());
    return bytes.size();
  }
  size_t on_chunk_body_impl(uint64_t, Text bytes, Code&) override {
    if (bytes.empty()) return 0;
    std::array<char, 16> digits{};
    body.append(digits.data(), std::to_chars(digits.begin(), digits.end(), bytes.size(), 16).ptr);
    body += Cat("\r\n", std::string_view(bytes.data(), bytes.size()), "\r\n");
    return bytes.size();
  }
  void on_finish_impl(Code&) override {
    if (chunked()) body += "0\r\n\r\n";
  }

  bool has_head_ = false;
};

RequestReader::RequestReader() : parser_(std::make_unique<Parser>()) {}
RequestReader::~RequestReader() = default;
RequestHead& RequestReader::head() { return parser_->head; }
bool RequestReader::keeps_alive() const { return parser_->keep_alive(); }

Result<bool> RequestReader::ReadHead(std::string& input) {
  input.erase(0, TRY(parser_->Step(input)));
  if (!parser_->is_header_done()) return false;
  RequestHead& request = head();
  const std::vector<std::string> codings = request.Find("Transfer-Encoding");
  const bool has_length = !request.Find("Content-Length").empty();
  if (!codings.empty() &&
      (has_length || request.is_1_0 || codings.size() > 1 || !SameName(codings[0], "chunked"))) {
    return Fail("its Transfer-Encoding isn't just chunked");
  }
  request.Remove("Content-Length");
  if (has_length) {
    request.fields.emplace_back("Content-Length", Cat(parser_->content_length().value_or(0)));
  }
  return true;
}

Result<bool> RequestReader::ReadBody(std::string& input, std::string& output) {
  size_t taken = 0;
  for (size_t size = 1; size > 0 && !parser_->is_done(); taken += size) {
    size = TRY(parser_->Step(std::string_view(input).substr(taken)));
  }
  input.erase(0, taken);
  output += std::exchange(parser_->body, {});
  return parser_->is_done();
}

class ResponseReader::Parser final : public Skimmer<false> {
 public:
  explicit Parser(bool has_no_body) { skip(has_no_body); }

  int status = 0;

 private:
  void on_response_impl(int code, Text, int, Code&) override { status = code; }
};

ResponseReader::ResponseReader(const RequestHead& request)
    : has_no_body_(request.method == "HEAD"), parser_(std::make_unique<Parser>(has_no_body_)) {}
ResponseReader::~ResponseReader() = default;
bool ResponseReader::switched_protocols() const { return parser_->status == 101; }
bool ResponseReader::keeps_alive() const { return parser_->keep_alive(); }

Result<bool> ResponseReader::Read(std::string& input, bool ended, std::string& output) {
  size_t taken = 0;
  for (size_t size = 1; size > 0 && !parser_->is_done(); taken += size) {
    size = TRY(parser_->Step(std::string_view(input).substr(taken)));
    // Such as 100 Continue. The answer itself is still to come.
    if (parser_->is_done() && parser_->status < 200 && !switched_protocols()) {
      parser_ = std::make_unique<Parser>(has_no_body_);
    }
  }
  output.append(input, 0, taken);
  input.erase(0, taken);
  if (parser_->is_done() || !ended) return parser_->is_done();
  if (parser_->is_header_done() && parser_->need_eof()) return true;
  return Fail("the server closed the connection before the end of its answer");
}

std::string ResponseTo(const Decision& decision) {
  const bool refused = decision.verdict() == Decision::REFUSED;
  const std::string body = Cat(
      "Ramet ", refused ? "refused" : "could not pass on", " this request to ",
      decision.name().empty() ? "that host" : decision.name(), ": ", decision.reason(), ".\n",
      decision.rule().empty() ? ""
                              : Cat("This egress rule would allow it: ", decision.rule(), "\n"));
  return Cat("HTTP/1.1 ", refused ? "403 Forbidden" : "502 Bad Gateway",
             "\r\nContent-Type: text/plain\r\nConnection: close\r\nContent-Length: ", body.size(),
             "\r\n\r\n", body);
}

}  // namespace ramet::husk::proxy
