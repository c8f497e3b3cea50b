#include "lib/dockerfile/syntax.h"

#include <fnmatch.h>

#include <cctype>

#include "lib/base/text.h"
#include "lib/dockerfile/expand.h"

namespace ramet::dockerfile {
namespace {

constexpr std::string_view kBlanks = " \t";

std::string_view WithoutByteOrderMark(std::string_view file) {
  return file.starts_with("\xef\xbb\xbf") ? file.substr(3) : file;
}

// Removes what comes before the first of `ends`, and that, and returns it.
std::string_view TakeUntil(std::string_view& text, std::string_view ends) {
  const std::string_view taken = text.substr(0, text.find_first_of(ends));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

Instruction InstructionOf(size_t line, std::string_view text) {
  Instruction instruction{line};
  text = Trim(text);
  for (const unsigned char c : TakeUntil(text, kBlanks))
    instruction.keyword += static_cast<char>(std::toupper(c));
  while ((text = Trim(text)).starts_with("--"))
    instruction.flags.emplace_back(TakeUntil(text, kBlanks).substr(2));
  instruction.text = text;
  return instruction;
}

// Up to the first of `ends` that isn't quoted.
Result<std::string> TakeWord(std::string_view& text, std::string_view ends) {
  std::string word;
  char quote = 0;
  for (; !text.empty(); text.remove_prefix(1)) {
    const char c = text.front();
    if (quote == 0 && ends.find(c) != std::string_view::npos) break;
    if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else if (c == '\\' && text.size() > 1 && quote != '\'' &&
               (quote == 0 || std::string_view("\"$\\").find(text[1]) != std::string_view::npos)) {
      text.remove_prefix(1);
      word += Escape(text.substr(0, 1));
    } else {
      word += c == '$' && quote != '\'' ? "$" : Escape(text.substr(0, 1));
    }
  }
  if (quote != 0) return Fail("a ", quote, " is never closed");
  return word;
}

}  // namespace

Result<std::vector<Instruction>> Parse(std::string_view file) {
  if (file.find('\0') != std::string_view::npos) return Fail("it has a NUL byte; save it as UTF-8");
  file = WithoutByteOrderMark(file);
  std::vector<Instruction> instructions;
  std::string joined;
  size_t first = 0;
  for (size_t number = 1; !file.empty(); ++number) {
    std::string_view line = TakeUntil(file, "\n");
    const std::string_view trimmed = Trim(line);
    if (instructions.empty() && trimmed.starts_with('#') &&
        Trim(trimmed.substr(1)).starts_with("escape") && trimmed.ends_with('`')) {
      return Fail("line ", number, ": only a backslash can be the escape character");
    }
    if (trimmed.empty() || trimmed.starts_with('#')) continue;
    if (first == 0) first = number;
    line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
    joined += line.substr(0, line.size() - (line.ends_with('\\') ? 1 : 0));
    if (!line.ends_with('\\'))
      instructions.push_back(InstructionOf(std::exchange(first, 0), std::exchange(joined, {})));
  }
  if (!Trim(joined).empty()) instructions.push_back(InstructionOf(first, joined));
  return instructions;
}

Result<std::vector<std::string>> SplitWords(std::string_view text) {
  std::vector<std::string> words;
  for (size_t start = 0; (start = text.find_first_not_of(kBlanks)) != std::string_view::npos;) {
    text.remove_prefix(start);
    words.push_back(TRY(TakeWord(text, kBlanks)));
  }
  return words;
}

Result<std::string> Unquote(std::string_view text) { return TakeWord(text, ""); }

IgnoreList::IgnoreList(std::string_view file) {
  for (std::string_view line : Split(WithoutByteOrderMark(file), '\n')) {
    if (line.starts_with('#')) continue;
    Pattern pattern{.is_exception = line.starts_with('!')};
    for (const std::string_view segment : Split(line.substr(pattern.is_exception ? 1 : 0), '/')) {
      if (!segment.empty() && segment != ".") pattern.segments.emplace_back(segment);
    }
    if (!pattern.segments.empty()) patterns_.push_back(std::move(pattern));
  }
}

bool IgnoreList::Ignores(std::string_view path) const {
  std::vector<std::string> names;
  while (!path.empty()) names.emplace_back(TakeUntil(path, "/"));
  bool ignored = false;
  for (const Pattern& pattern : patterns_) {
    // For each number of the path's names, whether the segments so far can match just those.
    std::vector<bool> matched(names.size() + 1);
    matched[0] = true;
    for (const std::string& segment : pattern.segments) {
      std::vector<bool> next(matched.size());
      next[0] = segment == "**" && matched[0];
      for (size_t i = 0; i < names.size(); ++i) {
        next[i + 1] = segment == "**"
                          ? matched[i + 1] || next[i]
                          : matched[i] && fnmatch(segment.c_str(), names[i].c_str(), 0) == 0;
      }
      matched = std::move(next);
    }
    // What matches a directory matches all that is in it.
    if (std::count(matched.begin() + 1, matched.end(), true) > 0) ignored = !pattern.is_exception;
  }
  return ignored;
}

bool IgnoreList::has_exceptions() const {
  return std::ranges::any_of(patterns_, &Pattern::is_exception);
}

}  // namespace ramet::dockerfile
