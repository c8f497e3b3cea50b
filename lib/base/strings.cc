#include "lib/base/strings.h"

namespace ramet {

std::string Hex(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const unsigned char byte : bytes) {
    text += kDigits[byte >> 4];
    text += kDigits[byte & 15];
  }
  return text;
}

std::string Printable(std::string_view bytes, size_t limit) {
  constexpr std::string_view kSpace = " \t\r\n";
  bytes = bytes.substr(0, bytes.find_last_not_of(kSpace) + 1);
  if (bytes.empty()) return "";
  bytes.remove_prefix(bytes.find_first_not_of(kSpace));

  std::string text;
  for (const char c : bytes) {
    if (c >= ' ' && c <= '~') {
      text += c;
    } else if (c == '\n') {
      text += "\\n";
    } else if (c != '\r') {
      text += "\\x" + Hex({&c, 1});
    }
  }
  return text.size() > limit ? "..." + text.substr(text.size() - limit) : text;
}

}  // namespace ramet
