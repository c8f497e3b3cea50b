// Has the guest's programs trust the authority with which the node's proxy signs.
#pragma once

#include <map>
#include <string>

#include "lib/base/result.h"

namespace ramet::guest {

// It only ever adds to what the image trusts. `root` goes in front of every file's path.
class Trust {
 public:
  using Variables = std::map<std::string, std::string>;

  explicit Trust(std::string root) : root_(std::move(root)) {}

  // In place of any that it has installed before. `variables` can name more files of authorities.
  Result<> Install(const std::string& certificate, const Variables& variables);
  // For programs that bring authorities of their own. Those that are set stay.
  void AddVariables(Variables& variables) const;

 private:
  std::string root_;
  std::string installed_;
};

}  // namespace ramet::guest
