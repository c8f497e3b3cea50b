#include "lib/dockerfile/expand.h"

#include <algorithm>
#include <cctype>

namespace ramet::dockerfile {
namespace {

// Linux's limit for one variable.
constexpr size_t kMaxExpandedBytes = size_t{128} << 10;
constexpr int kMaxNesting = 16;

class Expander {
 public:
  Expander(std::string_view text, const Variables& variables)
      : rest_(text), variables_(variables) {}

  // Up to the end, or if it is nested, up to the closing brace.
  Result<std::string> Word(int depth) {
    if (depth > kMaxNesting) return Fail("variables nest more than ", kMaxNesting, " deep");
    std::string word;
    while (depth == 0 ? !rest_.empty() : !Take("}")) {
      if (rest_.empty()) return Fail("a ${ has no }");
      if (Take("$")) {
        word += TRY(Reference(depth));
      } else {
        if (rest_.starts_with("\\$") || rest_.starts_with("\\\\")) rest_.remove_prefix(1);
        word += rest_.front();
        rest_.remove_prefix(1);
      }
      if (word.size() > kMaxExpandedBytes) return Fail("a value is over Linux's limit of 128 KiB");
    }
    return word;
  }

 private:
  bool Take(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  // What follows a dollar sign.
  Result<std::string> Reference(int depth) {
    const bool braced = Take("{");
    const auto in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
    const std::string_view name(rest_.begin(), std::ranges::find_if_not(rest_, in_name));
    if (name.empty() && !braced) return std::string("$");
    rest_.remove_prefix(name.size());
    const auto found = variables_.find(name);
    const std::string value = found == variables_.end() ? "" : found->second;
    if (!braced || (!name.empty() && Take("}"))) return value;

    const bool if_unset = Take(":-");
    if (name.empty() || (!if_unset && !Take(":+")))
      return Fail("a variable in braces must be ${NAME}, ${NAME:-word} or ${NAME:+word}");
    const std::string word = TRY(Word(depth + 1));
    return value.empty() == if_unset ? word : value;
  }

  std::string_view rest_;
  const Variables& variables_;
};

}  // namespace

Result<std::string> Expand(std::string_view text, const Variables& variables) {
  return Expander(text, variables).Word(0).In(Printable(text, 80));
}

std::string Escape(std::string_view text) {
  std::string escaped;
  for (const char c : text) escaped += c == '$' || c == '\\' ? Cat('\\', c) : Cat(c);
  return escaped;
}

}  // namespace ramet::dockerfile
