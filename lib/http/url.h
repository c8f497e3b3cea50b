#pragma once

#include <string>

#include "lib/base/result.h"

namespace ramet::http {

struct Url {
  // Without a scheme it is https. `port` is for one that names none; 0 means the scheme's own.
  static Result<Url> Parse(const std::string& text, int port = 0);

  // "host:port", with an IPv6 address in brackets.
  std::string Authority() const;

  bool tls = false;
  std::string user;
  std::string password;
  std::string host;
  int port = 0;
  // Has no trailing slash.
  std::string path;
  // With its question mark, or empty.
  std::string query;
};

}  // namespace ramet::http
