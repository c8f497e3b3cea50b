#include "lib/http/base64.h"

#include <array>
#include <cstdint>

namespace ramet::http {
namespace {

constexpr std::string_view kAlphabet =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

constexpr uint8_t kInvalid = 64;
constexpr uint8_t kSpace = 65;

constexpr std::array<uint8_t, 256> kValues = [] {
  std::array<uint8_t, 256> values{};
  values.fill(kInvalid);
  for (size_t i = 0; i < kAlphabet.size(); ++i) values[kAlphabet[i]] = i;
  values['-'] = values['+'];
  values['_'] = values['/'];
  for (const char space : {' ', '\t', '\r', '\n'}) values[space] = kSpace;
  return values;
}();

}  // namespace

std::string EncodeBase64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '=');
  size_t length = 0;
  uint32_t bits = 0;
  int count = 0;
  for (const char byte : bytes) {
    bits = bits << 8 | static_cast<uint8_t>(byte);
    for (count += 8; count >= 6; count -= 6) text[length++] = kAlphabet[bits >> (count - 6) & 63];
  }
  if (count > 0) text[length] = kAlphabet[bits << (6 - count) & 63];
  return text;
}

Result<std::string> DecodeBase64(std::string_view text) {
  text = text.substr(0, text.find_last_not_of("= \t\r\n") + 1);
  std::string bytes;
  bytes.reserve(text.size() / 4 * 3 + 2);
  uint32_t bits = 0;
  int count = 0;
  for (const char digit : text) {
    const uint8_t value = kValues[static_cast<uint8_t>(digit)];
    if (value == kSpace) continue;
    if (value == kInvalid) return Error{"not base64", EINVAL};
    bits = bits << 6 | value;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  if (count == 6) return Error{"base64 that is cut short", EINVAL};
  return bytes;
}

}  // namespace ramet::http
