// A stream of bytes as a file: compressed, encrypted if there is a key, and named by its digest.
#pragma once

#include <functional>
#include <memory>

#include "lib/base/fd.h"

namespace ramet::store {

// Values of Error::code, for a snapshot that can't be loaded.
inline constexpr int kCorrupt = EBADMSG;
inline constexpr int kIncompatible = ENOEXEC;
inline constexpr int kNoKey = ENOKEY;

template <typename... Parts>
Error Corrupt(const Parts&... parts) {
  return {Cat(parts...), kCorrupt};
}

inline constexpr size_t kKeyBytes = 32;

struct Blob {
  std::string digest;
  uint64_t size = 0;
};

class Digester {
 public:
  Digester();

  void Add(std::string_view bytes);
  // Call one of these two, once. Confirm fails unless the bytes have the blob's digest and size.
  Blob Finish();
  Result<> Confirm(const Blob& blob);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// Fails with ENOSPC if writing `bytes` more to the file's disk would leave less than
// `keep_free_bytes`, or less than the little that is always kept for running guests and for
// records.
Result<> CheckRoom(const Fd& file, uint64_t bytes, uint64_t keep_free_bytes);

using Sink = std::function<Result<>(std::string_view bytes)>;
using Producer = std::function<Result<>(const Sink& sink)>;

// Identifies a key without revealing it. Empty for an empty key.
std::string KeyId(std::string_view key);

// `file` must be empty. An empty `key` means no encryption.
Result<Blob> WriteBlob(const Fd& file, std::string_view key, const Producer& produce,
                       uint64_t keep_free_bytes);
Result<> VerifyBlob(const std::string& path, const Blob& blob);
// Only for a blob that has been verified. The sink must limit how much it accepts, since a small
// blob can decompress to any size.
Result<> ReadBlob(const std::string& path, std::string_view key, const Sink& sink);

}  // namespace ramet::store
