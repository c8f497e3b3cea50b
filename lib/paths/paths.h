// Guests' paths, which are any bytes and untrusted: checking them, and showing them.
#pragma once

#include <string>
#include <string_view>

#include "lib/base/result.h"

namespace ramet::paths {

inline constexpr size_t kMaxBytes = 4095;

// Whether a directory can have an entry of that name, other than "." and "..".
bool IsName(std::string_view name);
// Whether it is "/", or names that each follow one slash.
bool IsClean(std::string_view path);
// Makes a user's absolute path clean. It refuses "..", whose meaning depends on links.
Result<std::string> Clean(std::string_view path);

// These three take clean paths. A path is within itself.
bool IsWithin(std::string_view path, std::string_view directory);
std::string Parent(std::string_view path);
std::string Join(std::string_view directory, std::string_view relative);

// As git shows a name: as it is if that is harmless, and otherwise quoted as in C.
std::string Quote(std::string_view path);
// Escapes all that a terminal would act on, but for tabs and newlines.
std::string Defuse(std::string_view text);

}  // namespace ramet::paths
