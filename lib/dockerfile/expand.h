// Variables in a text, as a Dockerfile has them outside its commands.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "lib/base/result.h"

namespace ramet::dockerfile {

using Variables = std::map<std::string, std::string, std::less<>>;

// Replaces $NAME, ${NAME}, ${NAME:-word} and ${NAME:+word}. One that isn't set is empty. A
// backslash before a dollar sign or another backslash leaves only that. The result has at most 128
// KiB.
Result<std::string> Expand(std::string_view text, const Variables& variables);

// What Expand turns into `text`.
std::string Escape(std::string_view text);

}  // namespace ramet::dockerfile
