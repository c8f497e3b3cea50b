#include "shim/store/saved/blob.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <zstd.h>

#include <array>
#include <memory>

#include "lib/base/random.h"

namespace ramet::store {
namespace {

constexpr size_t kBufferBytes = size_t{256} << 10;
constexpr size_t kCounterBytes = 16;
constexpr int kCompressionLevel = 1;
constexpr uint64_t kMaxReserveBytes = uint64_t{1} << 30;

template <typename T, auto Free>
using Owned = std::unique_ptr<T, std::integral_constant<decltype(Free), Free>>;

const unsigned char* Bytes(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

// AES-256-CTR, or with no key nothing. The digest is what guards a blob against changes.
class Cipher {
 public:
  static Result<Cipher> Create(std::string_view key, std::string_view counter) {
    Cipher cipher;
    if (key.empty()) return cipher;
    if (key.size() != kKeyBytes) return Fail("a key has ", kKeyBytes, " bytes, not ", key.size());
    cipher.context_.reset(EVP_CIPHER_CTX_new());
    if (EVP_EncryptInit(cipher.context_.get(), EVP_aes_256_ctr(), Bytes(key), Bytes(counter)) !=
        1) {
      return Fail("OpenSSL has no AES-256-CTR");
    }
    return cipher;
  }

  Result<> Apply(std::span<char> bytes) const {
    auto* data = reinterpret_cast<unsigned char*>(bytes.data());
    int size = static_cast<int>(bytes.size());
    if (context_ && EVP_EncryptUpdate(context_.get(), data, &size, data, size) != 1) {
      return Fail("OpenSSL failed to encrypt");
    }
    return {};
  }

 private:
  Owned<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free> context_;
};

Result<> ForEachPart(const Fd& file, const std::function<Result<>(std::span<char>)>& take) {
  for (std::vector<char> buffer(kBufferBytes);;) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(file.get(), buffer.data(), buffer.size()));
    if (count < 0) return Errno("read a layer");
    if (count == 0) return {};
    TRY(take(std::span(buffer).first(count)));
  }
}

}  // namespace

struct Digester::State {
  Owned<EVP_MD_CTX, EVP_MD_CTX_free> context{EVP_MD_CTX_new()};
  uint64_t size = 0;
};

Digester::Digester() : state_(std::make_shared<State>()) {
  EVP_DigestInit(state_->context.get(), EVP_sha256());
}

void Digester::Add(std::string_view bytes) {
  EVP_DigestUpdate(state_->context.get(), bytes.data(), bytes.size());
  state_->size += bytes.size();
}

Blob Digester::Finish() {
  std::array<char, 32> hash{};
  EVP_DigestFinal(state_->context.get(), reinterpret_cast<unsigned char*>(hash.data()), nullptr);
  return {"sha256:" + Hex({hash.data(), hash.size()}), state_->size};
}

Result<> Digester::Confirm(const Blob& blob) {
  const Blob found = Finish();
  if (found.size != blob.size) {
    return Corrupt(blob.digest, " has ", found.size, " bytes, not ", blob.size);
  }
  if (found.digest != blob.digest) return Corrupt(blob.digest, " doesn't match its digest");
  return {};
}

Result<> CheckRoom(const Fd& file, uint64_t bytes, uint64_t keep_free_bytes) {
  struct statvfs disk {};
  if (fstatvfs(file.get(), &disk) < 0) return Errno("measure the disk");
  const uint64_t reserve = std::max(
      keep_free_bytes, std::min<uint64_t>(kMaxReserveBytes, disk.f_blocks * disk.f_frsize / 20));
  if (disk.f_bavail * disk.f_frsize >= reserve + bytes) return {};
  return Error{Cat("the disk has ", disk.f_bavail * disk.f_frsize >> 20, " MiB free, and ",
                   reserve >> 20, " MiB are kept for the node and its running guests"),
               ENOSPC};
}

std::string KeyId(std::string_view key) {
  if (key.empty()) return "";
  constexpr std::string_view kPurpose = "ramet key id";
  std::array<char, 32> mac{};
  HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), Bytes(kPurpose), kPurpose.size(),
       reinterpret_cast<unsigned char*>(mac.data()), nullptr);
  return Hex({mac.data(), 8});
}

Result<Blob> WriteBlob(const Fd& file, std::string_view key, const Producer& produce,
                       uint64_t keep_free_bytes) {
  Digester digester;
  const auto emit = [&](std::string_view bytes) -> Result<> {
    if (bytes.empty()) return {};
    digester.Add(bytes);
    TRY(CheckRoom(file, bytes.size(), keep_free_bytes));
    return WriteAll(file.get(), bytes).In("write a layer");
  };
  const std::string counter = key.empty() ? "" : TRY(RandomBytes(kCounterBytes));
  const Cipher cipher = TRY(Cipher::Create(key, counter));
  TRY(emit(counter));

  const Owned<ZSTD_CCtx, ZSTD_freeCCtx> zstd(ZSTD_createCCtx());
  ZSTD_CCtx_setParameter(zstd.get(), ZSTD_c_compressionLevel, kCompressionLevel);
  std::vector<char> buffer(kBufferBytes);
  const auto compress = [&](std::string_view bytes, ZSTD_EndDirective mode) -> Result<> {
    ZSTD_inBuffer in{bytes.data(), bytes.size(), 0};
    for (size_t left = 1; mode == ZSTD_e_end ? left > 0 : in.pos < in.size;) {
      ZSTD_outBuffer out{buffer.data(), buffer.size(), 0};
      left = ZSTD_compressStream2(zstd.get(), &out, &in, mode);
      if (ZSTD_isError(left) != 0) return Fail("compress a layer: ", ZSTD_getErrorName(left));
      TRY(cipher.Apply(std::span(buffer).first(out.pos)));
      TRY(emit({buffer.data(), out.pos}));
    }
    return {};
  };
  TRY(produce([&](std::string_view bytes) { return compress(bytes, ZSTD_e_continue); }));
  TRY(compress("", ZSTD_e_end));
  return digester.Finish();
}

Result<> VerifyBlob(const std::string& path, const Blob& blob) {
  Result<Fd> file = Open(path, O_RDONLY);
  if (!file && file.error().code == ENOENT) return Corrupt(blob.digest, " is missing");
  Digester digester;
  TRY(ForEachPart(TRY(std::move(file)), [&](std::span<char> bytes) -> Result<> {
    digester.Add({bytes.data(), bytes.size()});
    return {};
  }));
  return digester.Confirm(blob);
}

Result<> ReadBlob(const std::string& path, std::string_view key, const Sink& sink) {
  const Fd file = TRY(Open(path, O_RDONLY));
  std::string counter(key.empty() ? 0 : kCounterBytes, '\0');
  if (read(file.get(), counter.data(), counter.size()) != std::ssize(counter)) {
    return Corrupt("a layer is too short to be encrypted");
  }
  const Cipher cipher = TRY(Cipher::Create(key, counter));

  const Owned<ZSTD_DCtx, ZSTD_freeDCtx> zstd(ZSTD_createDCtx());
  std::vector<char> buffer(kBufferBytes);
  size_t wanted = 1;
  TRY(ForEachPart(file, [&](std::span<char> bytes) -> Result<> {
    TRY(cipher.Apply(bytes));
    ZSTD_inBuffer in{bytes.data(), bytes.size(), 0};
    for (bool full = false; in.pos < in.size || (full && wanted > 0);) {
      ZSTD_outBuffer out{buffer.data(), buffer.size(), 0};
      wanted = ZSTD_decompressStream(zstd.get(), &out, &in);
      if (ZSTD_isError(wanted) != 0) return Corrupt("expand a layer: ", ZSTD_getErrorName(wanted));
      TRY(sink({buffer.data(), out.pos}));
      full = out.pos == out.size;
    }
    return {};
  }));
  if (wanted > 0) return Corrupt("a layer's compressed stream ends early");
  return {};
}

}  // namespace ramet::store
