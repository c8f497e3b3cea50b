// A Dockerfile's lines and words, and the patterns of a .dockerignore.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lib/base/result.h"

namespace ramet::dockerfile {

struct Instruction {
  // Where it begins, from 1.
  size_t line = 0;
  // In capitals.
  std::string keyword;
  // Those at its start, without their dashes: "chown=app".
  std::vector<std::string> flags;
  // The rest, with its lines joined.
  std::string text;
};

// It takes a byte order mark and CRLF.
Result<std::vector<Instruction>> Parse(std::string_view file);

// Splits at spaces, and takes away quotes. Each word is then for Expand.
Result<std::vector<std::string>> SplitWords(std::string_view text);
// The same for a text that is one word, whatever spaces it has.
Result<std::string> Unquote(std::string_view text);

// Whether a .dockerignore leaves out the file at `path`, which is relative and has no "." or "..".
class IgnoreList {
 public:
  explicit IgnoreList(std::string_view file);

  bool Ignores(std::string_view path) const;
  // If not, nothing under an ignored directory need be looked at.
  bool has_exceptions() const;

 private:
  struct Pattern {
    std::vector<std::string> segments;
    bool is_exception = false;
  };
  std::vector<Pattern> patterns_;
};

}  // namespace ramet::dockerfile
