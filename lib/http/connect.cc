#include "lib/http/connect.h"

namespace ramet::http {
namespace {

constexpr size_t kHeaderBytes = 5;
constexpr char kLastFlag = 0x02;

}  // namespace

std::string EncodeEnvelope(std::string_view payload, bool last) {
  std::string bytes(1, last ? kLastFlag : '\0');
  for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(payload.size() >> shift);
  return bytes.append(payload);
}

void EnvelopeReader::Append(std::string_view bytes) {
  buffer_.erase(0, std::exchange(consumed_, 0));
  buffer_ += bytes;
}

Result<std::optional<Envelope>> EnvelopeReader::Next() {
  const std::string_view rest = std::string_view(buffer_).substr(consumed_);
  if (rest.size() < kHeaderBytes) return {std::nullopt};
  if (rest[0] != 0 && rest[0] != kLastFlag) {
    return Error{"not an uncompressed Connect envelope", EBADMSG};
  }
  size_t length = 0;
  for (const char byte : rest.substr(1, 4)) length = length << 8 | static_cast<uint8_t>(byte);
  if (length > kMaxEnvelopeBytes) {
    return Error{Cat("a message of ", length, " bytes is over the limit of ", kMaxEnvelopeBytes),
                 EMSGSIZE};
  }
  if (rest.size() < kHeaderBytes + length) return {std::nullopt};
  consumed_ += kHeaderBytes + length;
  return {Envelope{std::string(rest.substr(kHeaderBytes, length)), rest[0] == kLastFlag}};
}

}  // namespace ramet::http
