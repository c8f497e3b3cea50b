// HTTP/1 as the proxy passes it on. Boost.Beast parses it. All input here is untrusted.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "lib/base/result.h"
#include "proto/network.pb.h"

namespace ramet::husk::proxy {

// The most that a head, or any other piece that has to be seen whole, can take.
inline constexpr size_t kMaxHeadBytes = 64 << 10;

struct RequestHead {
  // The values of the fields of that name, in any case.
  std::vector<std::string> Find(std::string_view name) const;
  void Remove(std::string_view name);
  // Every host that it names, as sent but with no port.
  std::vector<std::string> Hosts() const;
  std::string Format() const;

  std::string method;
  std::string target;
  bool is_1_0 = false;
  std::vector<std::pair<std::string, std::string>> fields;
};

// Takes one request apart. It writes the body's framing anew, in the head and between chunks, so
// that no server can see the request end anywhere else.
class RequestReader {
 public:
  RequestReader();
  ~RequestReader();

  // Each consumes what it can of `input`, and returns whether its part is complete.
  Result<bool> ReadHead(std::string& input);
  Result<bool> ReadBody(std::string& input, std::string& output);

  RequestHead& head();
  bool keeps_alive() const;

 private:
  class Parser;
  std::unique_ptr<Parser> parser_;
};

// Finds the end of the answer to one request, and changes nothing in it.
class ResponseReader {
 public:
  explicit ResponseReader(const RequestHead& request);
  ~ResponseReader();

  // Moves what it can from `input` to `output`, and returns whether the answer is complete. `ended`
  // says that no more will come.
  Result<bool> Read(std::string& input, bool ended, std::string& output);

  // These two are for a complete one.
  bool switched_protocols() const;
  bool keeps_alive() const;

 private:
  class Parser;
  const bool has_no_body_;
  std::unique_ptr<Parser> parser_;
};

// The proxy's own answer, after which it closes: 403 for a refusal, and 502 for a failure.
std::string ResponseTo(const Decision& decision);

}  // namespace ramet::husk::proxy
