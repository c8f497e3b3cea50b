#pragma once

#include <string>
#include <string_view>

#include "lib/base/result.h"

namespace ramet::http {

// The standard alphabet, padded.
std::string EncodeBase64(std::string_view bytes);

// Takes the standard and URL-safe alphabets, padded or not, as protobuf's JSON requires, and skips
// white space. The error doesn't quote the text.
Result<std::string> DecodeBase64(std::string_view text);

}  // namespace ramet::http
