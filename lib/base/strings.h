// Text helpers small enough for the static programs.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>

namespace ramet {

// Joins strings and numbers.
template <typename... Parts>
std::string Cat(const Parts&... parts) {
  std::string text;
  (
      [&] {
        if constexpr (std::is_arithmetic_v<Parts> && !std::is_same_v<Parts, char>) {
          text += std::to_string(parts);
        } else {
          text += parts;
        }
      }(),
      ...);
  return text;
}

// Two lower-case digits for each byte.
std::string Hex(std::string_view bytes);

// Makes untrusted bytes fit for a log or a condition: trimmed, on one line, with all but printable
// ASCII escaped. Text longer than `limit` bytes loses its beginning, as output ends with the cause.
std::string Printable(std::string_view bytes, size_t limit = 512);

}  // namespace ramet
