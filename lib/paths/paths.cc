#include "lib/paths/paths.h"

#include <algorithm>
#include <array>
#include <bit>

namespace ramet::paths {
namespace {

// The controls, and the characters that break, hide or reorder text.
constexpr std::array<std::pair<char32_t, char32_t>, 7> kHarmful{{{0, 0x1f},
                                                                 {0x7f, 0x9f},
                                                                 {0x61c, 0x61c},
                                                                 {0x200b, 0x200f},
                                                                 {0x2028, 0x202e},
                                                                 {0x2060, 0x206f},
                                                                 {0xd800, 0xdfff}}};

// The length of the first character, or zero if that is harmful or isn't UTF-8.
size_t HarmlessBytes(std::string_view text) {
  constexpr std::array<char32_t, 5> kLeast{0, 0, 0x80, 0x800, 0x10000};
  const auto lead = static_cast<unsigned char>(text[0]);
  const size_t ones = std::countl_one(lead), size = std::max<size_t>(ones, 1);
  if (ones == 1 || ones > 4 || size > text.size()) return 0;
  char32_t code = lead & (0x7f >> ones);
  for (const char next : text.substr(1, size - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  const auto has = [&](const auto& range) { return range.first <= code && code <= range.second; };
  return code < kLeast[size] || code > 0x10ffff || std::ranges::any_of(kHarmful, has) ? 0 : size;
}

std::string EscapeByte(char byte) {
  if (const size_t at = std::string_view("\t\n\r\"\\").find(byte); at != std::string_view::npos) {
    return {'\\', "tnr\"\\"[at]};
  }
  const auto bits = static_cast<unsigned char>(byte);
  return Cat('\\', bits >> 6, bits >> 3 & 7, bits & 7);
}

// `exceptions` are escaped if they are harmless, and left alone if they are not.
std::string Escape(std::string_view text, std::string_view exceptions) {
  std::string escaped;
  while (!text.empty()) {
    const size_t harmless = HarmlessBytes(text), size = std::max<size_t>(harmless, 1);
    const bool excepted = exceptions.find(text[0]) != std::string_view::npos;
    escaped += (harmless > 0) == excepted ? EscapeByte(text[0]) : text.substr(0, size);
    text.remove_prefix(size);
  }
  return escaped;
}

}  // namespace

bool IsName(std::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

bool IsClean(std::string_view path) {
  const Result<std::string> clean = Clean(path);
  return clean && *clean == path;
}

Result<std::string> Clean(std::string_view path) {
  if (path.size() > kMaxBytes) return Fail("a path has more than ", kMaxBytes, " bytes");
  if (!path.starts_with('/')) return Fail("the path \"", Defuse(path), "\" must begin with /");
  std::string clean;
  for (std::string_view rest = path; !rest.empty();) {
    const std::string_view name = rest.substr(1, rest.find('/', 1) - 1);
    rest.remove_prefix(name.size() + 1);
    if (name.empty() || name == ".") continue;
    if (!IsName(name)) return Fail("the path ", Quote(path), " has .. or a NUL character");
    clean += Cat('/', name);
  }
  return clean.empty() ? "/" : clean;
}

bool IsWithin(std::string_view path, std::string_view directory) {
  return directory == "/" || path == directory ||
         (path.starts_with(directory) && path[directory.size()] == '/');
}

std::string Parent(std::string_view path) {
  return std::string(path.substr(0, std::max<size_t>(path.rfind('/'), 1)));
}

std::string Join(std::string_view directory, std::string_view relative) {
  return Cat(directory, directory == "/" || relative.empty() ? "" : "/", relative);
}

std::string Quote(std::string_view path) {
  std::string escaped = Escape(path, "\"\\");
  return escaped == path ? escaped : Cat('"', escaped, '"');
}

std::string Defuse(std::string_view text) { return Escape(text, "\t\n"); }

}  // namespace ramet::paths
